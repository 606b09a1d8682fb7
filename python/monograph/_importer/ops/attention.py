"""Attention"""

import math
from collections.abc import Sequence
from typing import Any

from ..._ir.dtypes import DType
from ..._ir.sizes import Extent, product, varies
from ..._ir.stages import Shape, Tensor, TensorType, full, tabulate
from ..._ir.text import Unsupported, emit
from ..registry import lowers


def _without_repeated_heads(x: Tensor) -> Tensor:
    """Undoes the expand and reshape that gives each query head a copy of its keys or values."""
    expanded = x.reshaped_from
    source = expanded and expanded.expanded_from
    if expanded is None or source is None or x.rank != 4 or source.rank != 5:
        return x
    batch, _, positions, features = x.shape
    heads = source.shape[1]
    repeats_only = expanded.shape[:2] + expanded.shape[3:] == (batch, heads, positions, features)
    if not repeats_only or source.shape != (batch, heads, 1, positions, features):
        return x
    return source.reshape((batch, heads, positions, features))


def _with_one_batch_dimension(x: Tensor, batch: Shape, may_broadcast: bool) -> Tensor:
    inner = (1, 1, 1, *x.shape)[-3:]
    if may_broadcast and all(n == 1 for n in x.shape[:-3]):
        return x.reshape((1, *inner))
    return x.expand((*batch, *inner) if x.rank > 2 or batch else x.shape).reshape(
        (product(batch), *inner)
    )


@lowers("scaled_dot_product_attention")
def attention(
    out: TensorType,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool = True,
) -> Tensor:
    if dropout:
        raise Unsupported("has dropout; call model.eval() first")
    if not out.numel or not key.shape[-2]:
        return full(out.shape, 0, out.dtype)
    if scale is None and varies(width := query.shape[-1]):
        root = full((), width, query.dtype.widened).map(lambda n: n.math("sqrt"))
        query, scale = query.map(lambda q: (q.widened() / root[()]).to(q.dtype)), 1
    grouped = [_without_repeated_heads(x) for x in (key, value)]
    if grouped[0].shape[:-1] == grouped[1].shape[:-1]:
        key, value = grouped

    batch, heads = out.shape[:-3], (1, *out.shape)[-3]
    query, key, value = (_with_one_batch_dimension(x, batch, False) for x in (query, key, value))
    query = query.expand((query.shape[0], heads, *query.shape[2:]))
    if key.shape[1] != value.shape[1]:
        key, value = (_repeat_heads(x, heads) for x in (key, value))
    operands = f"{query.name}, {key.name}, {value.name}"
    types = [query.type, key.type, value.type]
    if mask is not None:
        mask = _with_one_batch_dimension(mask, batch, may_broadcast=True)
        operands += f" mask {mask.name}"
        types.append(mask.type)

    factor = 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else scale
    result = TensorType((*query.shape[:-1], value.shape[-1]), out.dtype)
    name = emit(
        f"mg.attention {'causal ' * is_causal}{operands} scale {DType.F64.literal(factor)}"
        f" : ({', '.join(types)}) -> {result.type}"
    )
    return result.named(name).reshape(out.shape)


def _fused(out: Sequence[Any], *args: Any) -> list[Tensor | None]:
    """Lowers one of the kernels that `torch.compile` has already chosen for attention."""
    node = out[0].node
    if any(user.args[1] != 0 and user.users for user in node.users):
        raise Unsupported("is used for its statistics; use scaled_dot_product_attention")
    given = dict(zip((formal.name for formal in node.target._schema.arguments), args, strict=True))
    mask = given.get("attn_mask", given.get("attn_bias"))
    query, key, value = args[:3]
    settings = given["dropout_p"], given["is_causal"], given["scale"]
    return [attention(out[0], query, key, value, mask, *settings), *[None] * (len(out) - 1)]


for _kind in (
    "flash_attention",
    "flash_attention_for_cpu",
    "efficient_attention",
    "cudnn_attention",
):
    lowers(f"_scaled_dot_product_{_kind}")(_fused)


def _repeat_heads(x: Tensor, heads: Extent) -> Tensor:
    group = heads // x.shape[1]
    return tabulate((x.shape[0], heads, *x.shape[2:]), lambda i: x[i[0], i[1] // group, i[2], i[3]])
