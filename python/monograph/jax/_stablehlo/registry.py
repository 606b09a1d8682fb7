"""The tables of rules, by the name of the op. A custom call's is its target, after an @."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ..._ir.scalar import Scalar
from ..._ir.stages import Tensor

# It takes the op, a `Closure` for each of its regions, and then its operands.
TensorRule = Callable[..., Tensor | Sequence[Tensor]]
# It takes the op, and an element of each operand.
ScalarRule = Callable[..., Scalar]

tensor_rules: dict[str, TensorRule] = {}
scalar_rules: dict[str, ScalarRule] = {}

_Tensors = TypeVar("_Tensors", bound=TensorRule)
_Scalars = TypeVar("_Scalars", bound=ScalarRule)


def translates(names: str) -> Callable[[_Tensors], _Tensors]:
    def register(rule: _Tensors) -> _Tensors:
        tensor_rules.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def elementwise(names: str) -> Callable[[_Scalars], _Scalars]:
    """Such a rule serves on tensors, and in the regions of reductions, sorts and scatters."""

    def register(rule: _Scalars) -> _Scalars:
        scalar_rules.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def has_rule(name: str) -> bool:
    return name in tensor_rules or name in scalar_rules
