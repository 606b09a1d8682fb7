"""Has a trace see `nn.LSTM`, `nn.GRU` and `nn.RNN` as plain ops, the same on every device.

On a GPU, PyTorch's own ops hand the weights' memory to cuDNN, which a fake tensor does not have.
And in PyTorch 2.11 they give the state of a traced LSTM a dimension too many.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensor

from .._flow.patching import replaced
from .registry import op_name

# Its first tensor is also the output of a step.
_State = Sequence[torch.Tensor]
# Takes the projections of the input and of the state, and the state.
_Cell = Callable[[torch.Tensor, torch.Tensor, _State], _State]


def _lstm(from_input: torch.Tensor, from_state: torch.Tensor, state: _State) -> _State:
    write, keep, candidate, read = (from_input + from_state).chunk(4, 1)
    cell = keep.sigmoid() * state[1] + write.sigmoid() * candidate.tanh()
    return read.sigmoid() * cell.tanh(), cell


def _gru(from_input: torch.Tensor, from_state: torch.Tensor, state: _State) -> _State:
    reset, keep, _ = (from_input + from_state).sigmoid().chunk(3, 1)
    candidate = (from_input.chunk(3, 1)[2] + reset * from_state.chunk(3, 1)[2]).tanh()
    return [candidate + keep * (state[0] - candidate)]


_CELLS: dict[str, _Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda from_input, from_state, _: [(from_input + from_state).tanh()],
    "rnn_relu": lambda from_input, from_state, _: [(from_input + from_state).relu()],
}
_ARGUMENTS = (
    *("input", "hx", "params", "has_biases", "num_layers"),
    *("dropout", "train", "bidirectional", "batch_first"),
)


def is_recurrent_layer(op: Any) -> bool:
    return op_name(op).removeprefix("aten::").partition(".")[0] in _CELLS


class _Direction(NamedTuple):
    """The weights of one direction of one layer."""

    input: torch.Tensor
    state: torch.Tensor
    input_bias: torch.Tensor | None = None
    state_bias: torch.Tensor | None = None
    projection: torch.Tensor | None = None

    @classmethod
    def of(cls, weights: Sequence[torch.Tensor]) -> "_Direction":
        projection = weights[-1] if len(weights) % 2 else None
        return cls(*weights[: len(weights) // 2 * 2])._replace(projection=projection)

    def run(self, cell: _Cell, x: torch.Tensor, state: _State, is_backward: bool) -> _State:
        """Returns the output of each step, and then the last state."""
        order, outputs = -1 if is_backward else 1, []
        for from_input in F.linear(x, self.input, self.input_bias).unbind()[::order]:
            state = cell(from_input, F.linear(state[0], self.state, self.state_bias), state)
            if self.projection is not None:
                state = F.linear(state[0], self.projection), state[1]
            outputs.append(state[0])
        return torch.stack(outputs[::order]), *state


def _run_layers(cell: _Cell, given: dict[str, Any]) -> tuple[torch.Tensor, ...]:
    x, weights, ways = given["input"], given["params"], 2 if given["bidirectional"] else 1
    first = [given["hx"]] if isinstance(given["hx"], torch.Tensor) else given["hx"]
    each, last = len(weights) // (given["num_layers"] * ways), []
    x = x.transpose(0, 1) if given["batch_first"] else x
    for layer in range(given["num_layers"]):
        outputs = []
        for n in range(layer * ways, (layer + 1) * ways):
            direction = _Direction.of(weights[n * each : (n + 1) * each])
            output, *state = direction.run(cell, x, [part[n] for part in first], n % ways == 1)
            outputs.append(output)
            last.append(state)
        x = torch.cat(outputs, 2)
    x = x.transpose(0, 1) if given["batch_first"] else x
    return x, *map(torch.stack, zip(*last, strict=True))


def _stand_in(name: str, *args: Any, **kwargs: Any) -> Any:
    """Leaves to PyTorch real tensors, as on another thread, and packed sequences and dropout."""
    given = dict(zip(_ARGUMENTS, args, strict=False)) | kwargs
    x, is_packed = given.get("input"), not isinstance(given.get("has_biases"), bool)
    if not isinstance(x, FakeTensor) or is_packed or (given["train"] and given["dropout"]):
        return getattr(torch, name)(*args, **kwargs)
    # Eager casts the whole layer for these, to a type that depends on the library that runs it.
    if torch.is_autocast_enabled(x.device.type) and (x.is_cuda or name == "lstm"):
        raise NotImplementedError(
            "a recurrent layer is not supported under autocast; convert it to the type itself"
        )
    return _run_layers(_CELLS[name], given)


_FLATTEN = torch.nn.RNNBase.flatten_parameters


def _flatten_if_real(layer: torch.nn.RNNBase) -> None:
    if not any(isinstance(weight, FakeTensor) for weight in layer._flat_weights):
        _FLATTEN(layer)


@contextlib.contextmanager
def plain_recurrent_layers() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(replaced(torch.nn.RNNBase, "flatten_parameters", _flatten_if_real))
        # The layers call these. `torch.lstm` itself must stay, as Dynamo looks it up only once.
        for name in _CELLS:
            stack.enter_context(replaced(torch._VF, name, functools.partial(_stand_in, name)))
        yield
