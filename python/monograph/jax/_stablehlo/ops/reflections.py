"""QR factors, as loops of Householder reflections `I - tau v v^T`.

The signs and the storage are LAPACK's: `R` is on and above the diagonal, and each `v` is below it,
without its leading 1. See Golub and Van Loan, Matrix Computations, section 5.2.
"""

from collections.abc import Callable, Sequence

from ...._ir import regions
from ...._ir.affine import Index, Point
from ...._ir.dtypes import DType
from ...._ir.scalar import Scalar, where
from ...._ir.stages import Tensor, full, reduce, tabulate
from ..registry import translates
from ..syntax import Op


def _repeat(count: int, start: list[Tensor], step: Callable[..., Sequence[Tensor]]) -> list[Tensor]:
    """Replaces the carries by `step(n, *carries)` for each `n` below `count`."""
    if not count:
        return start

    def keep_going(done: Tensor, *_: Tensor) -> Tensor:
        return done.map(lambda n: n < count)

    def trip(done: Tensor, *carries: Tensor) -> list[Tensor]:
        return [done.map(lambda n: n + 1), *step(done, *carries)]

    return regions.while_loop(keep_going, trip, [full((), 0, DType.I64), *start])[1:]


def _from_diagonal(position: Index, column: Tensor) -> Scalar:
    return position.value() - column[()]


def _make_vector(a: Tensor, column: Tensor, below: Callable[[Point], Scalar]) -> Tensor:
    """Returns the `v` of a column, whose elements below the diagonal are given."""

    def element(i: Point) -> Scalar:
        distance = _from_diagonal(i[-1], column)
        return where(distance > 0, below(i), distance.eq(0))

    return tabulate(a.shape[:-1], element)


def _reflect(c: Tensor, v: Tensor, tau: Tensor) -> Tensor:
    """Multiplies `c` from the left."""
    *batch, rows, columns = c.shape
    sums = reduce(
        "add", (*batch, columns), [rows], lambda i, k: v[i[:-1] + k] * c[i[:-1] + k + i[-1:]]
    )
    return tabulate(c.shape, lambda i: c[i] - tau[i[:-2]] * v[i[:-1]] * sums[i[:-2] + i[-1:]])


def _find_reflection(a: Tensor, column: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the `v` and `tau` that clear a column below the diagonal, and what is left on it."""
    *batch, rows, _ = a.shape

    def over_rows(combiner: str, first: int, term: Callable[[Scalar, Point], Scalar]) -> Tensor:
        def masked(i: Point, k: Point) -> Scalar:
            return where(_from_diagonal(k[0], column) >= first, term(a[(*i, *k, column[()])], i), 0)

        return reduce(combiner, batch, [rows], masked)

    def scaled_square(x: Scalar, i: Point) -> Scalar:
        scaled = x / largest[i]
        return scaled * scaled

    def remaining(i: Point) -> Scalar:
        length = largest[i] * squares[i].math("sqrt")
        return where(is_needed[i], -length.math("copysign", alpha[i]), alpha[i])

    alpha = tabulate(batch, lambda i: a[(*i, column[()], column[()])])
    is_needed = over_rows("or", 1, lambda x, _: x.ne(0))
    # Without the scale, squares would overflow or vanish long before the length does.
    largest = over_rows("max", 0, lambda x, _: abs(x))
    squares = over_rows("add", 0, scaled_square)
    beta = tabulate(batch, remaining)
    tau = tabulate(batch, lambda i: where(is_needed[i], (beta[i] - alpha[i]) / beta[i], 0))
    divisor = tabulate(batch, lambda i: where(is_needed[i], alpha[i] - beta[i], 1))
    return _make_vector(a, column, lambda i: a[(*i, column[()])] / divisor[i[:-1]]), tau, beta


@translates("@Qr @lapack_sgeqrf_ffi @lapack_dgeqrf_ffi @cusolver_geqrf_ffi")
def qr(op: Op, matrix: Tensor) -> list[Tensor]:
    def step(column: Tensor, a: Tensor, taus: Tensor) -> list[Tensor]:
        v, tau, beta = _find_reflection(a, column)
        reflected = _reflect(a, v, tau)

        def element(i: Point) -> Scalar:
            down, across = (_from_diagonal(position, column) for position in i[-2:])
            own = where(down > 0, v[i[:-1]], beta[i[:-2]])
            return where((down < 0) | (across < 0), a[i], where(across > 0, reflected[i], own))

        def with_tau(i: Point) -> Scalar:
            return where(_from_diagonal(i[-1], column).eq(0), tau[i[:-1]], taus[i])

        return [tabulate(a.shape, element), tabulate(taus.shape, with_tau)]

    wide, shape = matrix.to(matrix.dtype.widened), op.results[1].shape
    results = _repeat(shape[-1], [wide, full(shape, 0, wide.dtype)], step)
    return [result.to(matrix.dtype) for result in results]


@translates("@ProductOfElementaryHouseholderReflectors")
@translates("@lapack_sorgqr_ffi @lapack_dorgqr_ffi @cusolver_orgqr_ffi")
def form_q(op: Op, factors: Tensor, taus: Tensor) -> Tensor:
    """Applies the reflections to the identity, from the last."""
    count, dtype = op.operands[1].shape[-1], factors.dtype.widened

    def step(done: Tensor, q: Tensor) -> list[Tensor]:
        column = done.map(lambda n: count - 1 - n)
        v = _make_vector(factors, column, lambda i: factors[(*i, column[()])].widened())
        tau = tabulate(taus.shape[:-1], lambda i: taus[(*i, column[()])].widened())
        return [_reflect(q, v, tau)]

    identity = tabulate(factors.shape, lambda i: i[-2].eq(i[-1]).to(dtype))
    return _repeat(count, [identity], step)[0].to(factors.dtype)
