"""Cholesky and LU factors, and triangular solves.

A program that was exported for a CPU or a GPU has them as calls of LAPACK or cuSOLVER.
"""

import math

from ...._ir.affine import Point
from ...._ir.dtypes import DType
from ...._ir.scalar import Scalar, convert, where
from ...._ir.stages import Tensor, TensorType, tabulate
from ...._ir.text import emit, emit_results
from ..registry import translates
from ..syntax import Op
from .folding import fold


def _transpose(x: Tensor, is_wanted: bool = True) -> Tensor:
    return x.permute([*range(x.rank - 2), -1, -2]) if is_wanted else x


def _widen(x: Tensor) -> Tensor:
    return x.to(x.dtype.widened)


def _cholesky(a: Tensor, is_lower: bool) -> list[Tensor]:
    """Returns the factor, and LAPACK's `info`."""
    lower, info = _transpose(_widen(a), not is_lower), TensorType(a.shape[:-2], DType.I32)
    names = emit_results(2, f"mg.cholesky {lower.name} : {lower.type} -> {info.type}")
    return [_transpose(lower.named(names[0]), not is_lower).to(a.dtype), info.named(names[1])]


@translates("cholesky")
def cholesky(op: Op, a: Tensor) -> Tensor:
    """A matrix that is not positive definite gives NaN throughout."""
    factor, info = _cholesky(a, op.get("lower", False))
    return tabulate(a.shape, lambda i: where(info[i[:-2]].eq(0), factor[i], math.nan))


@translates("@lapack_spotrf_ffi @lapack_dpotrf_ffi @cusolver_potrf_ffi")
def cholesky_call(op: Op, a: Tensor) -> list[Tensor]:
    """The other triangle is left as it was."""
    is_lower = bool(op.get("lower") or op.get("uplo") == ord("L"))
    factor, info = _cholesky(a, is_lower)

    def element(i: Point) -> Scalar:
        return where(i[-1] <= i[-2] if is_lower else i[-2] <= i[-1], factor[i], a[i])

    return [tabulate(a.shape, element), info]


@translates("@lapack_sgetrf_ffi @lapack_dgetrf_ffi @cusolver_getrf_ffi")
def lu_call(op: Op, a: Tensor) -> list[Tensor]:
    wide, pivots, info = _widen(a), op.results[1].type, TensorType(a.shape[:-2], DType.I32)
    names = emit_results(3, f"mg.lu {wide.name} : {wide.type} -> {pivots.type}, {info.type}")
    return [wide.named(names[0]).to(a.dtype), pivots.named(names[1]), info.named(names[2])]


def _permutation(out: TensorType, pivots: Tensor) -> Tensor:
    """Follows each row back through the exchanges, to where it started."""
    count = pivots.shape[-1]

    def element(i: Point) -> Scalar:
        def undo(done: Scalar, row: Scalar) -> list[Scalar]:
            step = count - 1 - done
            other = pivots[(*i[:-1], step)]
            return [where(row.eq(step), other, where(row.eq(other), step, row))]

        first, end = convert(0, pivots.dtype), convert(count, pivots.dtype)
        return fold(first, end, [i[-1].value(pivots.dtype)], undo)[0]

    return tabulate(out.shape, element)


@translates("@lu_pivots_to_permutation @cu_lu_pivots_to_permutation")
def pivots_to_permutation(op: Op, pivots: Tensor) -> Tensor:
    return _permutation(op.out, pivots)


@translates("@lu")
def lu(op: Op, a: Tensor) -> list[Tensor]:
    """JAX's own primitive counts pivots from 0, and also gives them as a permutation."""
    factors, from_one, _ = lu_call(op, a)
    pivots = from_one.map(lambda row: row - 1)
    return [factors, pivots, _permutation(op.results[2].type, pivots)]


def _solve(
    a: Tensor, b: Tensor, is_left: bool, is_lower: bool, is_unit: bool, is_transposed: bool
) -> Tensor:
    """Solves `a x = b` or `x a = b`. The second is the first with all three transposed."""
    is_flipped = is_transposed == is_left
    matrix, sides = _transpose(_widen(a), is_flipped), _transpose(_widen(b), not is_left)
    flags = "lower " * (is_lower != is_flipped) + "unit " * is_unit
    name = emit(
        f"mg.triangular_solve {flags}{matrix.name}, {sides.name} : {matrix.type}, {sides.type}"
    )
    return _transpose(sides.named(name), not is_left).to(b.dtype)


@translates("triangular_solve")
def triangular_solve(op: Op, a: Tensor, b: Tensor) -> Tensor:
    is_transposed = op["transpose_a"] != "NO_TRANSPOSE"
    return _solve(a, b, op["left_side"], op["lower"], op["unit_diagonal"], is_transposed)


@translates("@lapack_strsm_ffi @lapack_dtrsm_ffi")
def triangular_solve_call(op: Op, a: Tensor, b: Tensor) -> Tensor:
    side, triangle, diagonal, form = (chr(op[key]) for key in ("side", "uplo", "diag", "trans_x"))
    return _solve(a, b, side == "L", triangle == "L", diagonal == "U", form != "N")
