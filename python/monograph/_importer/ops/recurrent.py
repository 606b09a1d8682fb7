"""Recurrent cells

On a GPU, PyTorch would decompose these into kernels of its own.
"""

from collections.abc import Sequence

from ..._ir.affine import Point
from ..._ir.scalar import Scalar
from ..._ir.stages import Tensor, TensorType, generate, tabulate
from ..registry import lowers
from .matmul import linear
from .pointwise import sigmoid


class _Gates:
    """The projections of a cell's input and of its state, each holding its gates side by side."""

    def __init__(self, x: Tensor, state: Tensor, weights: Sequence[Tensor]) -> None:
        self._width = state.shape[1]
        out = TensorType((x.shape[0], weights[0].shape[0]), state.dtype)
        self._projections = linear(out, x, *weights[::2]), linear(out, state, *weights[1::2])

    def parts(self, i: Point, gate: int) -> list[Scalar]:
        return [part[i[0], i[1] + gate * self._width].widened() for part in self._projections]

    def total(self, i: Point, gate: int) -> Scalar:
        from_input, from_state = self.parts(i, gate)
        return from_input + from_state


@lowers("lstm_cell")
def lstm_cell(
    out: Sequence[TensorType], x: Tensor, state: Sequence[Tensor], *weights: Tensor
) -> list[Tensor]:
    hidden, cell = state
    gates = _Gates(x, hidden, weights)

    def remember(i: Point) -> Scalar:
        written = sigmoid(gates.total(i, 0)) * gates.total(i, 2).math("tanh")
        return sigmoid(gates.total(i, 1)) * cell[i] + written

    new_cell = tabulate(cell.shape, remember)
    new_hidden = generate(out[0], lambda i: sigmoid(gates.total(i, 3)) * new_cell[i].math("tanh"))
    return [new_hidden, new_cell.to(out[1].dtype)]


@lowers("gru_cell")
def gru_cell(out: TensorType, x: Tensor, hidden: Tensor, *weights: Tensor) -> Tensor:
    gates = _Gates(x, hidden, weights)

    def element(i: Point) -> Scalar:
        from_input, from_state = gates.parts(i, 2)
        candidate = (from_input + sigmoid(gates.total(i, 0)) * from_state).math("tanh")
        return candidate + sigmoid(gates.total(i, 1)) * (hidden[i].widened() - candidate)

    return generate(out, element)
