"""Factorizations and linear systems"""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..._ir.affine import Point
from ..._ir.dtypes import DType
from ..._ir.outside import require_fixed
from ..._ir.scalar import Scalar, check, convert, repeat, where
from ..._ir.sizes import minimum
from ..._ir.stages import Tensor, TensorType, broadcast_shapes, for_each, generate, tabulate
from ..._ir.text import Unsupported, emit, emit_results
from ..._outside.calls import Call
from ..outside import device_of, run_outside
from ..registry import lowers

aten = torch.ops.aten

# Our factorizations take a trip for each row. From so many, a library's blocked one is used.
_LARGE = 512


def _factorize(op: Any, ours: str, out: object, a: Tensor, *others: TensorType) -> list[Tensor]:
    """Returns the factors and the other results, from PyTorch's op or else from ours."""
    require_fixed([a])
    kinds = [a, *others]
    # For a batch, PyTorch may pick a library that a graph cannot hold.
    if a.rank == 2 and min(map(int, a.shape)) >= _LARGE:
        with contextlib.suppress(Unsupported):
            return run_outside(Call(op), device_of(pytree.tree_leaves(out)[0].node), [a], kinds)
    types = ", ".join(kind.type for kind in others)
    names = emit_results(len(kinds), f"{ours} {a.name} : {a.type} -> {types}")
    return [kind.named(name) for kind, name in zip(kinds, names, strict=True)]


def _transposed(x: Tensor, if_so: bool = True) -> Tensor:
    return x.permute([*range(x.rank - 2), -1, -2]) if if_so else x


def _check_factorized(info: Tensor, problem: str) -> None:
    for_each(info.shape, lambda i: check(info[i].eq(0), problem, info[i]))


_NOT_POSITIVE = "the matrix is not positive definite: its leading minor of order {} is not positive"
_SINGULAR = "the matrix is singular: pivot {} is zero"


@lowers("linalg_cholesky_ex")
def cholesky(out: object, a: Tensor, upper: bool, checks: bool) -> list[Tensor]:
    a, kind = _transposed(a, upper), TensorType(a.shape[:-2], DType.I32)
    factor, info = _factorize(aten.linalg_cholesky_ex.default, "mg.cholesky", out, a, kind)
    if checks:
        _check_factorized(info, _NOT_POSITIVE)
    return [_transposed(factor, upper), info]


@lowers("linalg_lu_factor_ex")
def lu_factor(out: object, a: Tensor, pivots: bool, checks: bool) -> list[Tensor]:
    if not pivots:
        raise Unsupported("does not pivot; pass pivot=True")
    swaps = TensorType((*a.shape[:-2], minimum(*a.shape[-2:])), DType.I32)
    info = TensorType(a.shape[:-2], DType.I32)
    results = _factorize(aten.linalg_lu_factor_ex.default, "mg.lu", out, a, swaps, info)
    if checks:
        _check_factorized(results[2], _SINGULAR)
    return results


def _substitute(a: Tensor, b: Tensor, lower: bool, unit: bool = False) -> Tensor:
    require_fixed([a, b])
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (x.expand((*batch, *x.shape[-2:])) for x in (a, b))
    kind = "lower " * lower + "unit " * unit
    return b.named(emit(f"mg.triangular_solve {kind}{a.name}, {b.name} : {a.type}, {b.type}"))


@lowers("linalg_solve_triangular")
def solve_triangular(
    out: object, a: Tensor, b: Tensor, upper: bool, left: bool, unit: bool
) -> Tensor:
    a, b = (_transposed(x, not left) for x in (a, b))
    return _transposed(_substitute(a, b, upper != left, unit), not left)


@lowers("cholesky_solve")
def cholesky_solve(out: object, b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    halfway = _substitute(_transposed(factor, upper), b, lower=True)
    return _substitute(_transposed(factor, not upper), halfway, lower=False)


def _swap_rows(b: Tensor, pivots: Tensor, undoes: bool) -> Tensor:
    count = int(pivots.shape[-1])

    def find_source(i: Point) -> Scalar:
        def follow(step: Scalar, row: Scalar) -> list[Scalar]:
            own = step if undoes else count - 1 - step
            other = pivots[(*i[:-1], own)] - 1
            return [step + 1, where(row.eq(own), other, where(row.eq(other), own, row))]

        return repeat(count, [convert(0, DType.I32), i[-1].value(DType.I32)], follow)[1]

    sources = tabulate(pivots.shape, find_source)
    shape = (*broadcast_shapes(pivots.shape[:-1], b.shape[:-2]), *b.shape[-2:])
    return tabulate(shape, lambda i: b.broadcast((*i[:-2], sources.broadcast(i[:-1]), i[-1])))


@lowers("linalg_lu_solve")
def lu_solve(
    out: object, lu: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool
) -> Tensor:
    b = _transposed(b, not left)
    if left != adjoint:
        halfway = _substitute(lu, _swap_rows(b, pivots, undoes=False), lower=True, unit=True)
        x = _substitute(lu, halfway, lower=False)
    else:
        halfway = _substitute(lu := _transposed(lu), b, lower=True)
        x = _swap_rows(_substitute(lu, halfway, lower=False, unit=True), pivots, undoes=True)
    return _transposed(x, not left)


@lowers("_linalg_solve_ex")
def solve(
    out: Sequence[TensorType], a: Tensor, b: Tensor, left: bool, checks: bool
) -> list[Tensor]:
    lu, pivots, info = lu_factor(out, a, True, checks)
    is_vector = b.rank == 1 or b.shape == a.shape[:-1]
    x = lu_solve(None, lu, pivots, b.reshape((*b.shape, 1)) if is_vector else b, left, False)
    return [x.reshape(out[0].shape), lu, pivots, info]


@lowers("linalg_inv_ex")
def inverse(out: Sequence[TensorType], a: Tensor, checks: bool) -> list[Tensor]:
    lu, pivots, info = lu_factor(out, a, True, checks)
    identity = generate(TensorType(a.shape[-2:], a.dtype), lambda i: i[0].eq(i[1]))
    return [lu_solve(None, lu, pivots, identity, True, False), info]


@lowers("_linalg_check_errors")
def check_errors(out: None, info: Tensor, function: str, is_matrix: bool) -> None:
    _check_factorized(info, f"{function} has failed with the code {{}}")


# PyTorch's own decompositions of the checked forms thread a token through the graph.


@lowers("linalg_cholesky")
def checked_cholesky(out: object, a: Tensor, upper: bool) -> Tensor:
    return cholesky(out, a, upper, checks=True)[0]


@lowers("linalg_lu_factor")
def checked_lu_factor(out: object, a: Tensor, pivots: bool) -> list[Tensor]:
    return lu_factor(out, a, pivots, checks=True)[:2]


@lowers("linalg_solve")
def checked_solve(out: TensorType, a: Tensor, b: Tensor, left: bool) -> Tensor:
    return solve([out], a, b, left, checks=True)[0]


@lowers("linalg_inv")
def checked_inverse(out: TensorType, a: Tensor) -> Tensor:
    return inverse([out], a, checks=True)[0]
