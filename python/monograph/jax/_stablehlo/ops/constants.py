"""Constants"""

from ...._ir.dtypes import DType
from ...._ir.stages import Tensor, tabulate
from ...._ir.text import emit
from ..registry import translates
from ..syntax import Op
from ..views import splat


@translates("constant")
def constant(op: Op) -> Tensor:
    elements = op["value"]
    if elements.size == 1 or not any(elements.strides):
        return splat(op.out, elements.flat[0].item())
    if op.out.dtype is DType.BOOL:
        literal = str(elements.tolist()).lower()
    else:
        literal = f'"0x{elements.tobytes().hex()}"'
    return op.out.named(emit(f"arith.constant dense<{literal}> : {op.out.type}"))


@translates("weight")
def weight(op: Op) -> Tensor:
    return op.out.named(emit(f"ml_program.global_load_const @{op['name']} : {op.out.type}"))


@translates("iota")
def iota(op: Op) -> Tensor:
    dtype = op.out.dtype
    counter = DType.I64 if dtype.is_float else dtype
    return tabulate(op.out.shape, lambda i: i[op["iota_dimension"]].value(counter).to(dtype))


@translates("get_dimension_size")
def dimension_size(op: Op, x: Tensor) -> Tensor:
    return splat(op.out, x.shape[op["dimension"]])


translates("@AllocateBuffer")(lambda op: splat(op.out, 0))
