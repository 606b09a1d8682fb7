"""`monograph.verify`: compares a program with PyTorch eager."""

import contextlib
import copy
import linecache
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from . import _compile
from ._errors import CompileError, VerificationError
from ._importer.shards import is_sharded
from ._printed import LOG
from ._probes import Probed, read_eagerly
from ._quantized.torchao import is_torchao, to_dense
from .program import DeviceFault, Program

# How many times further from a 64-bit run than eager a float may be.
_ERROR_FACTOR = 4
# Elements that are this many times larger than the next, such as a mask's, are judged apart.
_GAP = 1000
# Relative and absolute, as in `torch.testing.assert_close`. An 8-bit float may be a step off.
_USUAL_TOLERANCES = {
    torch.float8_e4m3fn: (2**-3, 2**-9),
    torch.float8_e5m2: (2**-2, 2**-16),
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
}


def _worst_errors(errors: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
    """Returns for each element the worst error, but for those of far larger elements."""
    if sizes.max() < _GAP:
        return errors.max()
    sizes, order = sizes.flatten().clamp(min=1).sort()
    groups = (sizes > _GAP * sizes.roll(1)).cumsum(0)
    ends = torch.searchsorted(groups, groups, right=True) - 1
    worst = errors.flatten()[order].cummax(0).values[ends]
    return torch.empty_like(worst).scatter(0, order, worst).view(errors.shape)


def rounding_error(
    eager: torch.Tensor, exact: torch.Tensor, dim: int | None = None
) -> torch.Tensor:
    """Returns how far each element may be from `exact`, given eager's worst error along `dim`."""
    relative, absolute = _USUAL_TOLERANCES[eager.dtype]
    errors = (eager.double() - exact.double()).abs().nan_to_num(0, 0, 0)
    if dim is None:
        worst = _worst_errors(errors, exact.double().abs().nan_to_num(0, 0, 0))
    else:
        worst = errors.amax(dim, keepdim=True)
    return torch.maximum(absolute + relative * exact.double().abs(), _ERROR_FACTOR * worst)


def _wrong_floats(ours: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    exact = exact.double()
    is_close = ((ours.double() - exact).abs() <= rounding_error(eager, exact)) & exact.isfinite()
    ours, others = ours.double(), (eager.double(), exact)
    is_same = [(ours == other) | (ours.isnan() & other.isnan()) for other in others]
    return ~(is_close | is_same[0] | is_same[1])


def difference(ours: Any, eager: Any, exact: Any) -> str | None:
    """Says how a result differs from eager's, if it does. `exact` is from a run in float64."""
    if not isinstance(ours, torch.Tensor):
        return None if ours == eager else f"is {ours!r}, but eager gives {eager!r}"
    kind = None if isinstance(eager, torch.Tensor) else ours.dtype
    ours = ours.cpu()
    eager, exact = (torch.as_tensor(value, dtype=kind).cpu() for value in (eager, exact))
    if (ours.shape, ours.dtype) != (eager.shape, eager.dtype):
        return (
            f"is {ours.dtype} {list(ours.shape)}, but eager gives {eager.dtype} {list(eager.shape)}"
        )
    if not ours.numel():
        return None
    wrong = _wrong_floats(ours, eager, exact) if ours.is_floating_point() else ours != eager
    if not wrong.any():
        return None
    place = tuple(wrong.nonzero()[0].tolist())
    return (
        f"differs in {int(wrong.sum())} of {wrong.numel()} elements: at {list(place)} it is"
        f" {ours[place].item()}, but eager gives {eager[place].item()}"
    )


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)


def _widen_weights(module: torch.nn.Module) -> None:
    for part in module.modules():
        tables: list[dict[str, Any]] = [part._parameters, part._buffers]
        for table in tables:
            table.update({name: to_dense(t) for name, t in table.items() if is_torchao(t)})
    module.double()


def _run(function: Callable[..., Any], inputs: Any, prepare: Any) -> dict[str, Any]:
    """Returns the results of a call on copies of the inputs, and then those copies, by name."""
    args, kwargs = pytree.tree_map_only(torch.Tensor, prepare, inputs)
    with torch.no_grad():
        trees = {"result": function(*args, **kwargs), "args": args, "kwargs": kwargs}
    return {
        name + pytree.keystr(path): leaf
        for name, tree in trees.items()
        for path, leaf in pytree.tree_flatten_with_path(tree)[0]
    }


def _random_state() -> list[list[int]]:
    gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [state.tolist() for state in (torch.get_rng_state(), *gpus)]


def _owner(function: Callable[..., Any]) -> torch.nn.Module | None:
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, torch.nn.Module) else None


def _find_first_difference(program: Program, module: Callable[..., Any], inputs: Any) -> str:
    """Compiles a module again, with probes, to say where a first call of it goes astray."""
    eager, exact = copy.deepcopy(module), copy.deepcopy(module)
    if (wide := _owner(exact)) is not None:
        _widen_weights(wide)
    readings = read_eagerly(lambda: _run(eager, inputs, torch.clone))
    references = {}
    with contextlib.suppress(RuntimeError):
        references = {
            (r.site, r.run): r for r in read_eagerly(lambda: _run(exact, inputs, _widened))
        }
    sites = list(dict.fromkeys(reading.site for reading in readings))
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, inputs)
    try:
        probed = _compile.compile(Probed(module, sites, program.device), args, kwargs)
        probes = dict(zip(sites, probed(*args, **kwargs), strict=True))
    except (CompileError, DeviceFault):
        return ""
    for reading in readings:
        runs, samples = probes[reading.site]
        # A trace has no site for what it has worked out in Python.
        if not runs:
            continue
        where = f"{reading.site.file}:{reading.site.line}"
        if runs <= reading.run:
            return f"\nThe first difference is that {where} runs only {int(runs)} times."
        kind = reading.dtype if reading.dtype in _USUAL_TOLERANCES else torch.float64
        reference = references.get((reading.site, reading.run), reading).sample
        if difference(samples[reading.run].to(kind), reading.sample.to(kind), reference):
            source = linecache.getline(reading.site.file, reading.site.line).strip()
            return (
                f"\nThe first value to differ is at {where}, from run {reading.run + 1} of"
                f" {reading.site.function}:\n    {source}"
            )
    return ""


def verify(
    program: Program,
    module: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    calls: int = 3,
) -> None:
    """Calls a program and its module several times, and compares results and mutated inputs.

    Integers and booleans must be equal. A float must be within its type's usual tolerance of a run
    in float64, or no more than four times as far from it as eager is. Both start from the
    module's buffers, and run on copies, so nothing is changed.

    Raises:
        VerificationError: For the first result that differs, with the first line whose value does.
    """
    if calls < 1:
        raise ValueError(f"expected at least one call, but got {calls}")
    if (owner := _owner(module)) is not None and any(map(is_sharded, owner.parameters())):
        raise ValueError("a sharded module cannot be copied; compare with its own results instead")
    eager, exact = copy.deepcopy(module), copy.deepcopy(module)
    if (wide := _owner(exact)) is not None:
        _widen_weights(wide)
    program = program.instance()
    if owner is not None:
        stored = dict(owner.named_buffers()) | dict(owner.named_parameters())
        program.set_state({name: stored[name] for name in program.get_state() if name in stored})
    elif program.get_state().keys() - {LOG}:
        raise ValueError("the function has state that cannot be copied; verify a module instead")
    inputs = tuple(args), dict(kwargs or {})
    for call in range(1, calls + 1):
        ours = _run(program, inputs, torch.clone)
        program.check()
        undrawn = _random_state()
        expected = _run(eager, inputs, torch.clone)
        if _random_state() != undrawn:
            raise ValueError("the module draws random numbers, and ours are not PyTorch's")
        try:
            reference = _run(exact, inputs, _widened)
        except RuntimeError:
            # The module mixes in types of its own, so eager's results are the only reference.
            reference = expected
        if ours.keys() != expected.keys():
            raise VerificationError(f"the program gives {list(ours)}, but eager {list(expected)}")
        for name, value in ours.items():
            if problem := difference(value, expected[name], reference[name]):
                line = _find_first_difference(program, module, inputs) if call == 1 else ""
                raise VerificationError(f"in call {call}, {name} {problem}{line}")
