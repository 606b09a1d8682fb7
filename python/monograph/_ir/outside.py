"""Ops that the compiler only places: the host supplies them, or they bring their own kernel."""

import dataclasses
from collections.abc import Sequence

from .dtypes import DType, Number
from .sizes import varies
from .stages import Tensor, TensorType
from .text import Unsupported, emit_results, quote


@dataclasses.dataclass(frozen=True)
class Address:
    """That of the op's operand with this number."""

    operand: int


KernelArgument = Address | tuple[Number, DType]


def _spell(argument: KernelArgument) -> str:
    if isinstance(argument, Address):
        return f"{argument.operand} : index"
    value, dtype = argument
    return f"{dtype.literal(value)} : {dtype.type}"


@dataclasses.dataclass(frozen=True)
class EmbeddedKernel:
    """It prints as the attribute that `call_outside` takes."""

    ptx: str
    symbol: str
    grid: Sequence[int]
    threads: int
    shared_bytes: int
    arguments: Sequence[KernelArgument]

    def __str__(self) -> str:
        return (
            f"#mg.ptx_kernel<ptx = {quote(self.ptx)}, symbol = {quote(self.symbol)},"
            f" grid = {list(self.grid)}, threads = {self.threads},"
            f" shared_bytes = {self.shared_bytes},"
            f" arguments = [{', '.join(map(_spell, self.arguments))}]>"
        )


def require_fixed(kinds: Sequence[TensorType]) -> None:
    if any(varies(*kind.shape) for kind in kinds):
        raise Unsupported("has a shape that varies; pad it to a fixed one")


def call_outside(
    name: str,
    operands: Sequence[Tensor],
    fresh: Sequence[TensorType] = (),
    writes: Sequence[int] = (),
    *,
    config: str = "",
    group: str = "",
    kernel: str = "",
    is_ordered: bool = False,
    is_on_host: bool = False,
) -> list[Tensor]:
    """Returns the new values of the operands that `writes` numbers, and then the fresh results."""
    require_fixed([*operands, *fresh])
    kinds = [*(operands[number] for number in writes), *fresh]
    attributes = {
        f"config = {quote(config)}": config,
        f"group = {quote(group)}": group,
        f"kernel = {kernel}": kernel,
        f"writes = array<i64: {', '.join(map(str, writes))}>": writes,
        "ordered": is_ordered,
        "on_host": is_on_host,
    }
    listed = ", ".join(text for text, is_given in attributes.items() if is_given)
    names = ", ".join(operand.name for operand in operands)
    takes, gives = (", ".join(kind.type for kind in side) for side in (operands, kinds))
    results = emit_results(
        len(kinds), f"mg.outside {quote(name)} ({names}) {{{listed}}} : ({takes}) -> ({gives})"
    )
    return [kind.named(result) for kind, result in zip(kinds, results, strict=True)]
