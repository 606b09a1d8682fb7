"""Bags of embeddings"""

import operator
from collections.abc import Sequence

from ..._ir.affine import Point, Position
from ..._ir.dtypes import DType
from ..._ir.scalar import Operand, Scalar, where
from ..._ir.stages import Tensor, TensorType, full, generate, reduce, scatter, tabulate
from ..._ir.text import Unsupported
from ..registry import lowers
from ..types import ResultType
from .indexing import count_leading
from .reductions import identity
from .views import checked_index

_MEAN, _MAX = 1, 2


def _require_only_bags(out: TensorType) -> None:
    """The op's other results are for its gradient, and differ from device to device."""
    users = out.node.users if isinstance(out, ResultType) else ()
    if any(user.target is operator.getitem and user.args[1] and user.users for user in users):
        raise Unsupported("gives only its first result; use torch.nn.functional.embedding_bag")


@lowers("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    out: Sequence[TensorType],
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int,
) -> list[Tensor | None]:
    bags, dtype = out[0], table.dtype.widened
    _require_only_bags(bags)

    def owner(i: Point) -> Scalar:
        """A scatter skips what belongs to no bag."""
        position = i[0].value()
        bag = count_leading(offsets.shape[0], lambda at: offsets[at].to(DType.I64) <= position) - 1
        return where(indices[i].ne(padding_idx) & (bag < bags.shape[0]), bag, -1)

    owners = tabulate(indices.shape, owner)

    def entry(member: Position, column: Position) -> Scalar:
        value = table[checked_index(indices[member], table.shape[0], wrap=False), column].to(dtype)
        return value if weights is None else value * weights[member]

    def add(i: Point) -> tuple[Operand, list[Position]]:
        return entry(i[0], i[1]), [owners[i[0]], i[1]]

    def candidate(i: Point, k: Point) -> Scalar:
        return where(owners[k].eq(i[0].value()), entry(k[0], i[1]), identity("max", dtype))

    if mode == _MAX:
        totals = reduce("max", bags.shape, indices.shape, candidate)
    else:
        totals = scatter(full(bags.shape, 0, dtype), (*indices.shape, table.shape[1]), add, "add")
    sizes = scatter(
        full(bags.shape[:1], 0, DType.I32), indices.shape, lambda i: (1, [owners[i]]), "add"
    )

    def element(i: Point) -> Scalar:
        size = sizes[i[0]]
        return where(size > 0, totals[i] / size if mode == _MEAN else totals[i], 0)

    return [generate(bags, element), None, None, None]
