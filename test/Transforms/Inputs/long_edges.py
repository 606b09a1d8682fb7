"""Prints a chain of N launches in which each also reads what the one DISTANCE before it wrote."""

import sys

count, distance = map(int, sys.argv[1:])
print("!word = memref<i32>")
arenas = f"{{default = array<i64: {8 * count}, 0>}}"
print(f"func.func @main(%x: !word) attributes {{mg.arenas = {arenas}}} {{")
for n in range(count):
    near, far = (f"%near{n - 1}" if n else "%x"), (f"%far{n - distance}" if n >= distance else "%x")
    print(f"%near{n} = mg.alloc at {8 * n} : !word")
    print(f"%far{n} = mg.alloc at {8 * n + 4} : !word")
    print("mg.launch {")
    print(f"  mg.signal {near} to %near{n} : !word, !word")
    print(f"  mg.signal {far} to %far{n} : !word, !word")
    print("}")
print("return\n}")
