"""Kullback-Leibler divergences between reward distributions, and the bounds that invert them."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlog1py

from jaxbandits.numerics.elementary import expm1, log1p

_LARGEST_EXPONENT = 60.0  # its exponential fits float32, and dwarfs the inverse of any mean


def bernoulli_kl(p: Array, q: Array) -> Array:
    """KL(Bernoulli(p), Bernoulli(q)), written in `q - p` so that close means keep their digits."""
    gap = q - p
    # The terms have opposite signs. As sizes, neither product can be fused into the subtraction,
    # which a compiler would do differently for each shape of batch.
    wins, losses = abs(xlog1py(p, gap / p)), abs(xlog1py(1 - p, -gap / (1 - p)))
    return jnp.where(gap == 0, 0, abs(wins - losses))


def tilt(rare: Array, shift: Array) -> Array:
    """KL(rare, q) for the Bernoulli mean q with `logit(q) = logit(rare) + shift`.

    The first mean must be at most 1/2, as one near 1 has lost its digits.
    """
    capped = jnp.minimum(shift, _LARGEST_EXPONENT)
    return log1p(rare * expm1(capped)) + (shift - capped) - rare * shift


def bernoulli_upper_bound(mean: Array, budget: Array) -> Array:
    """The largest q with KL(Bernoulli(mean), Bernoulli(q)) <= budget.

    With `1 - q = (1 - p) * exp(-y)`, the bound solves `y = level + excess`, where `level` is
    `budget / (1 - p)` and `excess` is `p / (1 - p) * log(q / p)`, which lies in [0, 1].
    """
    p = jnp.clip(mean, 1e-20, 1 - 2.0**-24)
    level = jnp.minimum(budget, 100) / (1 - p)  # enough to reach 1
    # A Padé approximant, with its last term raised to suit large levels, puts q within 0.5%.
    x = jnp.sqrt(2 * level / p)
    excess = p * x / (1 + (1 + p) / 6 * x + 2 / 9 * level)
    share = -expm1(-level - excess)  # of the way from p to 1
    rise = (1 - p) * share
    miss = excess - p / (1 - p) * log1p(rise / p)
    # So one step of Halley's method leaves only rounding.
    step = miss * share * (p + rise) / (share**2 - 0.5 * miss * p * (1 - share))
    rise -= (1 - p - rise) * step * (1 + 0.5 * step)
    return jnp.clip(mean + jnp.where(budget > 0, rise, budget), mean, 1)


def exponential_tilt(shift: Array) -> Array:
    """`exp(shift) - 1 - shift`, the shape of both the Poisson and the exponential divergence."""
    return jnp.expm1(shift) - shift


def poisson_kl(p: Array, q: Array) -> Array:
    return jnp.where(p > 0, p * exponential_tilt(jnp.log(q / p)), q)


def exponential_kl(p: Array, q: Array) -> Array:
    """Between exponential distributions with the means p and q."""
    return jnp.where(p == q, 0, exponential_tilt(jnp.log(p / q)))


def poisson_upper_bound(mean: Array, budget: Array) -> Array:
    p = jnp.maximum(mean, 1e-20 * budget)
    level = budget / p
    shift = _refine(jnp.log1p(jnp.sqrt(2 * level) + level), level)
    return jnp.where(budget > 0, mean + budget + p * shift, mean + budget)


def exponential_upper_bound(mean: Array, budget: Array) -> Array:
    shift = _refine(-budget - jnp.log1p(jnp.sqrt(2 * budget)), budget)
    return mean * jnp.exp(jnp.where(budget > 0, jnp.minimum(-shift, 80), budget))


def _refine(shift: Array, level: Array) -> Array:
    """Halley's method for `exponential_tilt(shift) = level`, from a guess of the right sign."""
    for _ in range(3):
        slope = jnp.expm1(shift)
        newton = (slope - shift - level) / slope
        shift -= newton / (1 - 0.5 * newton * (1 + slope) / slope)
    return shift
