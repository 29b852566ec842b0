"""Beta quantiles as a polynomial in the shapes, whose coefficients depend only on the tail.

Bayes-UCB asks for one tail in all arms and runs, so the coefficients are worked out once a step.

The log-odds of a Beta(a, b) variable have a core of width `sqrt(1/a + 1/b)`, between exponential
tails with the decay lengths `1/a` and `1/b`. Measured in that width, a quantile's distance from
the mode is a smooth function of the two lengths, right up to infinite shapes.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial.chebyshev import chebpts1, chebvander
from numpy.polynomial.polynomial import polyvander
from scipy import special

from jaxbandits.numerics.elementary import horner

SMALLEST_SHAPE, SMALLEST_TAIL = 0.5, 2.0**-33

# The polynomial's three variables each run from -1 to 1. `depth` is linear in log(-log(tail)).
# `right` and `left` are linear in `length / (length + knee)`, which gives short lengths more room.
_SHALLOWEST, _DEEPEST = (math.log(-math.log(tail)) for tail in (0.5, SMALLEST_TAIL))
_RIGHT_KNEE, _LEFT_KNEE = 1.2, 2.0
_TERMS = 20, 20, 9  # in `depth`, `right` and `left`; more would be lost in float32's rounding


def upper_logit(tail: Array, a: Array, b: Array) -> Array:
    """The log-odds with `tail` above them, for a tail up to 1/2."""
    surprise = -jnp.log(tail)
    depth = (2 * jnp.log(surprise) - (_SHALLOWEST + _DEEPEST)) / (_DEEPEST - _SHALLOWEST)
    table = _coefficients().reshape(_TERMS + (1,) * tail.ndim)
    basis = _chebyshev_basis(depth, len(table))
    smallest_first = reversed(range(len(table)))
    rows = jnp.sqrt(surprise) * sum(jnp.asarray(table[k], float) * basis[k] for k in smallest_first)

    width = jnp.sqrt(1 / a + 1 / b)
    left = _stretch(_LEFT_KNEE) / (1 + _LEFT_KNEE * width * a) - 1
    scale = 1 / b + _RIGHT_KNEE * width
    right = _stretch(_RIGHT_KNEE) / (1 + _RIGHT_KNEE * width * b) - 1
    return jnp.log(a / b) + scale * _polynomial(rows, right, left)


def _polynomial(rows: Array, x: Array, y: Array) -> Array:
    """The sum of `rows[j, k] * T_j(x) * y**k`, by Clenshaw's recurrence.

    Powers of both would cancel. A loop compiles faster than all the terms spelled out, and taking
    two rows at a time lets its two sums be updated in place.
    """

    def add_pair(sums: tuple[Array, Array], pair: Array) -> tuple[tuple[Array, Array], None]:
        even, odd = sums
        odd = horner(list(pair[1]), y) - odd + 2 * x * even
        return (horner(list(pair[0]), y) - even + 2 * x * odd, odd), None

    zeros = jnp.zeros_like(rows[0, 0] * x)
    pairs = rows.reshape(len(rows) // 2, 2, *rows.shape[1:])
    even, odd = lax.scan(add_pair, (zeros, zeros), pairs, reverse=True)[0]
    return even - x * odd


def _chebyshev_basis(x: Array, count: int) -> Array:
    """`T_0(x)` to `T_{count - 1}(x)`, along a new first axis."""

    def advance(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        return (pair[1], 2 * x * pair[1] - pair[0]), pair[0]

    return lax.scan(advance, (jnp.ones_like(x), x), length=count)[1]


def _stretch(knee: float) -> float:
    """What takes `length / (length + knee)` to 2 at the longest length."""
    return 2 + 2 * knee * math.sqrt(SMALLEST_SHAPE)


@functools.cache
def _coefficients() -> np.ndarray:
    """Interpolates SciPy's quantiles at Chebyshev's points, which is too quick to need storing."""
    nodes = [chebpts1(count) for count in _TERMS]
    depth, right, left = np.meshgrid(*nodes, indexing="ij")
    surprise = np.exp((_SHALLOWEST + _DEEPEST + depth * (_DEEPEST - _SHALLOWEST)) / 2)
    left_length = _LEFT_KNEE / (_stretch(_LEFT_KNEE) / (1 + left) - 1)
    right_length = _RIGHT_KNEE / (_stretch(_RIGHT_KNEE) / (1 + right) - 1)
    width = left_length + right_length  # as the lengths are in units of the width
    a, b = 1 / (left_length * width), 1 / (right_length * width)
    shift = -special.logit(special.betaincinv(b, a, np.exp(-surprise))) - np.log(a / b)
    values = shift / (1 / b + _RIGHT_KNEE * width) / np.sqrt(surprise)
    bases = chebvander, chebvander, polyvander
    inverses = [np.linalg.inv(basis(x, len(x) - 1)) for basis, x in zip(bases, nodes, strict=True)]
    return np.einsum("ai,bj,ck,ijk->abc", *inverses, values, optimize=True)
