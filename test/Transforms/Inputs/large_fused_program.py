"""Prints a large program at the fused level: `large_fused_program.py SHAPE SIZE`."""

import sys

PRELUDE = """
!t = tensor<8xf32>
mg.kernel @add rows 8 replicated [false] {
^bb0(%x: !t, %y: !t):
  %sum = mg.map [8] -> !t {
    %a = mg.load %x affine_map<(i) -> (i)> : !t
    %b = mg.load %y affine_map<(i) -> (i)> : !t
    %c = arith.addf %a, %b : f32
    mg.yield %c : f32
  }
  mg.yield %sum : !t
}
func.func @main(%p: tensor<i1>, %x: !t) -> !t {
%v0 = mg.dispatch @add(%x, %x) : (!t, !t) -> !t
"""


def add(result, lhs, rhs):
    return f"%{result} = mg.dispatch @add(%{lhs}, %{rhs}) : (!t, !t) -> !t\n"


def branch(result, body, taken, passed):
    return (
        f"%{result} = mg.cond %p : tensor<i1> -> !t {{\n{body}mg.yield %{taken} : !t\n"
        f"}} else {{\nmg.yield %{passed} : !t\n}}\n"
    )


def in_a_row(size):
    return "".join(
        branch(f"v{i + 1}", add("a", f"v{i}", "x"), "a", f"v{i}") for i in range(size)
    ) + add("r", f"v{size}", "x")


def nested(size):
    text = add(f"r{size}", f"v{size}", "x")
    for i in reversed(range(size)):
        text = branch(f"r{i}", add(f"v{i + 1}", f"v{i}", "x") + text, f"r{i + 1}", f"v{i}")
    return text + add("r", "r0", "x")


def all_live(size):
    """A chain forward and a chain back, as in training."""
    forward = "".join(add(f"v{i + 1}", f"v{i}", "x") for i in range(size))
    back = "".join(add(f"g{i}", f"g{i + 1}", f"v{i}") for i in reversed(range(size)))
    return forward + add(f"g{size}", f"v{size}", "x") + back + add("r", "g0", "x")


def independent(size):
    terms = "".join(add(f"t{i}", "v0", "x") for i in range(size))
    total = "".join(add(f"v{i + 1}", f"v{i}", f"t{i}") for i in range(size))
    return terms + total + add("r", f"v{size}", "x")


if __name__ == "__main__":
    shape = {f.__name__: f for f in (in_a_row, nested, all_live, independent)}[sys.argv[1]]
    print(PRELUDE + shape(int(sys.argv[2])) + "return %r : !t\n}")
