"""Calls, branches, loops and errors"""

from collections.abc import Sequence

from ...._ir import regions
from ...._ir.affine import Point
from ...._ir.dtypes import DType
from ...._ir.scalar import check
from ...._ir.stages import Tensor, for_each
from ..interpreter import Closure
from ..registry import translates
from ..syntax import Op
from ..views import splat

# A call that always fails, with the one of its `messages` that its operand numbers.
FAIL = "@monograph.fail"

translates("call")(lambda op, callee, *operands: callee(*operands))


@translates("while")
def while_loop(op: Op, test: Closure, body: Closure, *start: Tensor) -> list[Tensor]:
    return regions.while_loop(lambda *carries: test(*carries)[0], body, start)


def _always_fails(arm: Closure) -> bool:
    return any(op.name == FAIL for op in arm.block.ops)


@translates("if")
def branch(op: Op, if_true: Closure, if_false: Closure, predicate: Tensor) -> list[Tensor]:
    if not _always_fails(if_true):
        return regions.cond(predicate, if_true, if_false)
    # The results of a call that fails mean nothing, so they need not pass through the branch.
    regions.cond(predicate, lambda: if_true()[:0], list)
    return if_false()


@translates("case")
def case(op: Op, *arms_and_selector: Closure | Tensor) -> list[Tensor]:
    """A selector out of range takes the last arm."""
    arms = [arm for arm in arms_and_selector if isinstance(arm, Closure)]
    selector = arms_and_selector[-1]
    assert isinstance(selector, Tensor)
    if len(arms) == 1:
        return arms[0]()
    if len(arms) == 2:
        return branch(op, arms[1], arms[0], selector.to(DType.BOOL))
    return regions.switch(selector, arms)


@translates(FAIL)
def fail(op: Op, number: Tensor) -> Sequence[Tensor]:
    def checks(_: Point) -> None:
        # The runtime would put a number in place of the braces.
        *others, last = (message.replace("{}", "{ }") for message in op["messages"])
        for position, message in enumerate(others):
            check(number[()].ne(position), message)
        check((number[()] >= 0) & (number[()] < len(others)), last)

    for_each([], checks)
    return [splat(result.type, 0) for result in op.results]
