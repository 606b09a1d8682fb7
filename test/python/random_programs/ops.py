"""The ops without regions of their own. Each function adds one to a `ProgramBuilder`."""

import numpy as np

from .builder import ARITHMETIC, COMPARISONS, INDEX
from .ir import EXACT, TAME, Fault, Type, affine_map, dims, names

MAX_ELEMENTS = 200_000

# Pairs of a weight and a function that returns the new value, or None.
OPS = []


def weight(amount):
    return lambda function: OPS.append((amount, function)) or function


def require(condition):
    if not np.all(condition):
        raise Fault


def _tensor(b, rank=1):
    """Returns a tensor with elements and at least `rank` dimensions."""
    found = b.pick(lambda type: len(type.dims) >= rank and type.size > 0)
    return found or b.operand(Type(b.element(), (3, 4)))


def _number(b, value):
    return b.cast(value, "i32") if value.type.element == "i1" else value


def _combiners(type):
    if type.is_float:
        return ["addf", "maximumf", "minnumf"]
    logical = ["andi", "ori", "xori"]
    return logical if type.element == "i1" else [*logical, "addi", "addi", "muli", "maxsi", "minsi"]


@weight(12)
def elementwise(b):
    lhs = b.pick()
    others = ["subf", "mulf"] if lhs.type.is_float else ["subi", "addi"]
    rhs = b.constant(lhs.type, 1) if b.chance(0.2) else None
    return b.arithmetic(b.choice(_combiners(lhs.type) + others), lhs, rhs or b.operand(lhs.type))


@weight(2)
def compare(b):
    lhs = _number(b, b.pick())
    return b.compare(b.choice(COMPARISONS), lhs, b.operand(lhs.type))


@weight(2)
def select(b):
    lhs = b.pick()
    rhs = b.operand(lhs.type)
    mask = b.predicate() if b.chance(0.3) else b.operand(lhs.type.of("i1"))
    text = f"arith.select {mask}, {lhs}, {rhs} : {mask.type}, {lhs.type}"
    return b.op(text, [mask, lhs, rhs], np.where, lhs.type)


@weight(2)
def convert(b):
    return b.cast(b.resize(_tensor(b), b.shape()), b.element())


@weight(1)
def divide(b):
    lhs = b.cast(b.pick(), b.choice(["i8", "i32", "i64"]))
    rhs = b.operand(lhs.type)
    if not b.may_fault():
        rhs = b.arithmetic("ori", rhs, 1)
    name = b.choice(["floordivsi", "remsi"])

    def compute(x, y):
        require(y != 0)
        with np.errstate(over="ignore"):
            return x // y if name == "floordivsi" else np.where(y == -1, 0, np.fmod(x, y))

    return b.op(f"arith.{name} {lhs}, {rhs} : {lhs.type}", [lhs, rhs], compute, lhs.type)


@weight(2)
def constant(b):
    type = b.type()
    return b.constant(type, b.data(type) if 0 < type.size < 100 and b.chance(0.5) else 0)


@weight(1)
def transpose(b):
    value = _tensor(b, 2)
    order = b.random.sample(range(len(value.type.shape)), len(value.type.shape))
    init = b.empty(value.type.shaped(value.type.shape[dim] for dim in order))
    text = (
        f"linalg.transpose ins({value} : {value.type}) outs({init} : {init.type}) "
        f"permutation = {order}"
    )
    return b.op(text, [value], lambda x: x.transpose(order), init.type)


@weight(2)
def permute_in_place(b):
    """Moves elements within a shape, which must not be done in the tensor's own buffer."""
    value = _tensor(b)
    shape = value.type.shape
    dim, shift = b.random.randrange(len(shape)), b.choice([0, 1, 5])
    indices = dims(range(len(shape)))
    indices[dim] = f"(d{dim} + {shift}) mod {shape[dim]}" if shift else f"{shape[dim] - 1} - d{dim}"
    return b.rearrange(
        value, shape, indices, lambda x: np.roll(x, -shift, dim) if shift else np.flip(x, dim)
    )


def _slice(b, shape, sizes=None):
    """Returns the text and operands of a slice, its sizes, and a function that gives its key."""
    sizes = sizes or [b.choice([extent, 1, b.random.randint(1, extent)]) for extent in shape]
    strides = [
        2 if 2 * size <= n and b.chance(0.3) else 1 for size, n in zip(sizes, shape, strict=True)
    ]
    spans = [(size - 1) * stride + 1 for size, stride in zip(sizes, strides, strict=True)]
    offsets = [
        b.below(extent - span + 1 + b.may_fault())
        if b.chance(0.4)
        else b.random.randint(0, extent - span)
        for extent, span in zip(shape, spans, strict=True)
    ]

    def get_key(dynamic):
        dynamic = iter(dynamic)
        starts = [offset if isinstance(offset, int) else int(next(dynamic)) for offset in offsets]
        require(np.add(starts, spans) <= shape)
        return tuple(map(slice, starts, np.add(starts, spans), strides))

    operands = [offset for offset in offsets if not isinstance(offset, int)]
    return f"[{names(offsets)}] {sizes} {strides}", operands, sizes, get_key


@weight(2)
def extract_slice(b, whole=None):
    whole = whole or _tensor(b)
    text, offsets, sizes, get_key = _slice(b, whole.type.shape)
    type = whole.type.shaped(sizes)
    text = f"tensor.extract_slice {whole}{text} : {whole.type} to {type}"
    return b.op(text, [whole, *offsets], lambda x, *at: x[get_key(at)], type)


def _replaced(array, key, part):
    array = array.copy()
    array[key] = part
    return array


@weight(5)
def insert_slice(b):
    whole = _tensor(b)
    part = extract_slice(b, whole) if b.chance(0.5) else None
    if part and b.chance(0.5):
        part = b.arithmetic(_combiners(part.type)[0], part, 1)
    text, offsets, sizes, get_key = _slice(b, whole.type.shape, part and list(part.type.shape))
    part = part or b.operand(whole.type.shaped(sizes))
    return b.op(
        f"tensor.insert_slice {part} into {whole}{text} : {part.type} into {whole.type}",
        [part, whole, *offsets],
        lambda y, x, *at: _replaced(x, get_key(at), y),
        whole.type,
    )


def _checked(place, array):
    require(np.less(place, array.shape))
    return place


@weight(4)
def access_element(b):
    whole = _tensor(b)
    place = [b.below(extent + b.may_fault()) for extent in whole.type.shape]
    where = f"{whole}[{names(place)}] : {whole.type}"
    scalar = whole.type.shaped(None)
    if b.chance(0.5):
        text = f"tensor.extract {where}"
        return b.op(text, [whole, *place], lambda x, *at: x[_checked(at, x)], scalar)
    element = b.operand(scalar)
    return b.op(
        f"tensor.insert {element} into {where}",
        [element, whole, *place],
        lambda y, x, *at: _replaced(x, _checked(at, x), y),
        whole.type,
    )


@weight(1)
def pad(b):
    value = _tensor(b)
    low, high = ([b.choice([0, 1, 3]) for _ in value.type.shape] for _ in range(2))
    type = value.type.shaped(np.sum([low, value.type.shape, high], 0).tolist())
    filler = b.operand(type.shaped(None))
    text = (
        f"tensor.pad {value} low{low} high{high} {{\n"
        f"^bb0({names(f'%i{dim}: index' for dim in range(len(low)))}):\n"
        f"  tensor.yield {filler} : {filler.type}\n}} : {value.type} to {type}"
    )
    widths = list(zip(low, high, strict=True))
    return b.op(text, [value, filler], lambda x, y: np.pad(x, widths, constant_values=y), type)


@weight(1)
def concatenate(b):
    first = _tensor(b)
    shape, dim = list(first.type.shape), b.random.randrange(len(first.type.shape))
    shape[dim] = b.choice([shape[dim], 1, 0])
    pieces = [first, b.operand(first.type.shaped(shape))]
    b.random.shuffle(pieces)
    shape[dim] += first.type.shape[dim]
    type = first.type.shaped(shape)
    signature = f"({pieces[0].type}, {pieces[1].type}) -> {type}"
    text = f"tensor.concat dim({dim}) {names(pieces)} : {signature}"
    return b.op(text, pieces, lambda *arrays: np.concatenate(arrays, dim), type)


@weight(2)
def gather(b):
    table = _tensor(b)
    rows, *rest = table.type.shape
    count = b.choice([rows, 1, 3])
    indices = b.below(rows + b.may_fault(), [count])
    loops = range(len(rest) + 1)
    body = [f"%i{dim} = linalg.index {dim} : index" for dim in loops[1:]]
    place = names(["%x0", *(f"%i{dim}" for dim in loops[1:])])
    body.append(f"%y = tensor.extract {table}[{place}] : {table.type}")

    def compute(at, x):
        require(at < rows)
        return x[at]

    # The table is an operand of the interpreter, but not of the op.
    init = b.empty(table.type.shaped([count, *rest]))
    text = b.generic_text([(indices, ["d0"])], init, dims(loops), "p" * len(loops), body)
    return b.op(text, [indices, table], compute, init.type)


@weight(1)
def scatter_and_combine(b):
    whole = b.cast(_tensor(b), b.choice(["i8", "i32", "i64"]))
    flat, count = b.reshape(whole, [whole.type.size]), b.choice([1, 7, 300])
    terms, places = b.operand(flat.type.shaped([count])), b.below(flat.type.size + 1, [count])
    by, combine = [("", np.add), ("by max", np.maximum), ("by min", np.minimum)][b.seed % 3]
    text = (
        f"mg.scatter accumulate {by} [{count}] into {flat} : {flat.type} {{\n"
        f"  %y = mg.load {terms} {affine_map(1, ['d0'])} : {terms.type}\n"
        f"  %i = mg.load {places} {affine_map(1, ['d0'])} : {places.type}\n"
        f"  mg.yield %y, %i : {flat.type.element}, index\n}}"
    )

    def compute(x, y, at):
        x = np.append(x, 0)
        combine.at(x, at, y)
        return x[:-1]

    return b.reshape(b.op(text, [flat, terms, places], compute, flat.type), whole.type.shape)


def _with_room(b, value, bound):
    """Returns `value`, tamed, in a type that holds sums up to `bound`."""
    value = b.tame(value)
    is_tight = value.type.is_float and bound > EXACT[value.type.element]
    return b.cast(value, "f32" if bound <= EXACT["f32"] else "f64") if is_tight else value


@weight(5)
def reduce(b):
    """Reduces some dimensions, and may combine the result with what was reduced."""
    value = _tensor(b)
    shape = value.type.shape
    loops = range(len(shape))
    reduced = sorted(b.random.sample(loops, b.random.randint(1, len(shape))))
    kept = [dim for dim in loops if dim not in reduced]
    init_type = value.type.shaped(shape[dim] for dim in kept)
    bound = TAME * (value.type.size // init_type.size + 1)
    value = _with_room(b, value, bound)
    init_type = init_type.of(value.type.element)
    init = b.tame(b.operand(init_type)) if b.chance(0.5) else b.constant(init_type, 0)
    name = b.choice(_combiners(value.type))
    combine = ARITHMETIC[name]
    total = b.generic(
        [(value, dims(loops))],
        init,
        dims(kept),
        "".join("r" if dim in reduced else "p" for dim in loops),
        [f"%y = arith.{name} %out, %x0 : {value.type.element}"],
        lambda x, start: combine(start, combine.reduce(x, tuple(reduced))),
        bound,
    )
    if b.chance(0.5):
        return total
    b.scope.append(total)
    spread = b.rearrange(
        total, shape, dims(kept), lambda x: np.broadcast_to(np.expand_dims(x, reduced), shape)
    )
    return b.arithmetic("subf" if value.type.is_float else "subi", value, spread)


@weight(1)
def reduce_in_order(b):
    value = b.cast(_tensor(b), "i32")
    *kept, extent = value.type.shape
    weights = np.array([pow(3, power, 2**32) for power in range(extent, -1, -1)])
    loops = range(len(kept) + 1)
    return b.generic(
        [(value, dims(loops))],
        b.operand(value.type.shaped(kept)),
        dims(loops[:-1]),
        "p" * len(kept) + "r",
        [
            "%three = arith.constant 3 : i32",
            "%scaled = arith.muli %out, %three : i32",
            "%y = arith.addi %scaled, %x0 : i32",
        ],
        lambda x, start: np.concatenate([start[..., None], x], -1) @ weights,
    )


@weight(1)
def arg_reduce(b):
    value = _number(b, _tensor(b))
    shape = list(value.type.shape)
    dim, name = b.random.randrange(len(shape)), b.choice(["max", "min"])
    del shape[dim]
    type = Type("i64", tuple(shape))
    text = f"mg.arg_reduce {name} {value} dim {dim} : {value.type} -> {type}"
    return b.op(text, [value], lambda x: getattr(x, f"arg{name}")(dim), type)


@weight(3)
def matmul(b):
    lhs = _number(b, _tensor(b, 2))
    if lhs.type.element == "index":
        lhs = b.cast(lhs, "i64")
    k = lhs.type.shape[-1]
    m, n = lhs.type.size // k, b.choice([k, k, 1, 5])
    if max(k, m) * n > MAX_ELEMENTS:
        n = 1
    bound = TAME * TAME * k + TAME
    lhs = _with_room(b, b.resize(lhs, (m, k)), bound)
    rhs = b.tame(b.operand(lhs.type.shaped([k, n])))
    type = lhs.type.shaped([m, n])
    init = b.tame(b.operand(type)) if b.chance(0.4) else b.constant(type, 0)
    text = f"linalg.matmul ins({lhs}, {rhs} : {lhs.type}, {rhs.type}) outs({init} : {type})"
    return b.op(f"{text} -> {type}", [lhs, rhs, init], lambda x, y, z: x @ y + z, type, bound)


def _small_floats(b, element, shape):
    """Returns whole numbers from -1 to 1, whose long sums are exact in any type."""
    return b.resize(b.arithmetic("remf", b.cast(_tensor(b), element), 2), shape)


@weight(1)
def convolution(b):
    """Some are large enough for a library."""
    channels, outputs, side = b.choice([(2, 3, 7), (3, 8, 9), (24, 40, 26), (3, 64, 64)])
    size, stride, padding = b.choice([1, 3, 3]), b.choice([1, 1, 2]), b.choice([0, 1])
    element = b.choice(["bf16", "f16", "f32"])
    x = _small_floats(b, element, (1, channels, side, side))
    w = _small_floats(b, element, (outputs, channels, size, size))
    count = (side + 2 * padding - size) // stride + 1
    type = Type(element, (1, outputs, count, count))
    steps = f"strides {[stride] * 2} padding {[padding] * 2} dilations [1, 1] groups 1"

    def compute(x, w):
        padded = np.pad(x[0], [(0, 0), (padding, padding), (padding, padding)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
        return np.tensordot(w, windows[:, ::stride, ::stride], [(1, 2, 3), (0, 3, 4)])[None]

    text = f"mg.convolution {x}, {w} {steps} : ({x.type}, {w.type}) -> {type}"
    return b.op(text, [x, w], compute, type, channels * size * size)


@weight(1)
def attention(b):
    """Scores rise so steeply that each query takes the value of the last key that it sees."""
    queries, keys, width = b.choice([(3, 5, 8), (1, 600, 64), (120, 150, 64), (5, 530, 16)])
    element, is_causal = b.choice(["bf16", "f16", "f32"]), b.chance(0.3)
    features = np.zeros((keys, width), int)
    features[:, :2] = np.stack(np.divmod(np.arange(keys), 16), 1)
    q = b.constant(Type(element, (width,)), np.array([16, 1] + [0] * (width - 2)))
    q = b.resize(q, (1, 8, queries, width))
    k = b.resize(b.constant(Type(element, (keys, width)), features), (1, 2, keys, width))
    v = _small_floats(b, element, (1, 2, keys, width))
    end, mask_type = b.below(keys), Type("i1", (1, 1, queries, keys))
    text = (
        f"mg.map {list(mask_type.shape)} -> {mask_type} {{\n"
        f"  %distance = mg.index {affine_map(4, ['d3 - d2'])}\n"
        f"  %y = arith.cmpi slt, %distance, {end} : index\n  mg.yield %y : i1\n}}"
    )
    distances = np.arange(keys) - np.arange(queries)[:, None]
    mask = b.op(text, [end], lambda end: (distances < end)[None, None], mask_type)

    def compute(q, k, v, mask):
        count = (mask[0, 0] & ((distances <= 0) | (not is_causal))).sum(1)
        return np.where(count[:, None] > 0, v.repeat(4, 1)[:, :, count - 1], 0)

    text = (
        f"mg.attention {'causal ' * is_causal}{q}, {k}, {v} mask {mask} scale 32.0"
        f" : ({q.type}, {k.type}, {v.type}, {mask.type}) -> {q.type}"
    )
    result = b.op(text, [q, k, v, mask], compute, q.type, TAME)
    return b.op(f"math.roundeven {result} : {q.type}", [result], lambda x: x, q.type)


@weight(3)
def access_state(b):
    if not b.state:
        return None
    name, (type, _) = b.choice(b.state.items())
    if b.chance(0.5):
        text = f"ml_program.global_load {name} : {type}"
        return b.statement(text, [], lambda machine: [machine.state[name]], [b.value(type)])[0]
    value = b.tame(b.operand(type))
    text = f"ml_program.global_store {name} = {value} : {type}"
    b.statement(text, [value], lambda machine, x: machine.state.update({name: x}) or [])
    return None


@weight(1)
def draw(b):
    shape = b.shape() or ()
    result = b.value(Type(b.choice(["i8", "i32", "i64"]), shape))
    if result.type.size > 100 or b.chance(0.5):
        text = f"mg.random bits : {result.type}"
        b.statement(text, [], lambda machine: machine.generator.bits(shape)[:1], [result])
        return result

    def compute(machine, low, high):
        require(low < high)
        return [machine.generator.integers(int(low), int(high), shape)]

    bounds = [b.cast(b.below(3 + b.may_fault()), "i64"), b.constant(Type("i64"), 3)]
    b.statement(f"mg.random_integer {names(bounds)} : {result.type}", bounds, compute, [result])
    return result


@weight(1)
def check(b):
    holds = b.compare("ne", b.below(7), b.constant(INDEX, 3 if b.may_fault() else 7))
    text = f'{b.choice(["cf.assert", "mg.check"])} {holds}, "unlucky"'
    b.statement(text, [holds], lambda _, x: require(x) or [])
