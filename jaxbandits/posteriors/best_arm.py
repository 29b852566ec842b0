"""Which arm is best, under independent beliefs about each."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.posteriors.base import Posterior
from jaxbandits.selectors import Mask, normalised, only

_COARSE = 64  # points; the error of so few dwarfs the extra rounding of the quicker densities


class Candidate(NamedTuple):
    """One value that the best mean may have, and each arm's probabilities there."""

    mean: Array
    mass: Array  # that the arm is at this point
    below: Array  # that it is lower
    winning: Array  # that it is here, and every other arm is lower


def integrate[Totals](
    add: Callable[[Totals, Candidate], Totals],
    start: Totals,
    belief: Posterior,
    available: Mask,
    points: int,
) -> Totals:
    """Folds `add` over a grid of candidates, from the highest down.

    One point at a time keeps the work in cache, where arrays over the whole grid would not fit.
    """

    def descend(state: tuple[Array, Totals], point: tuple[Array, Array]) -> tuple[Any, None]:
        (higher, totals), mean, mass = state, point[0], point[1] * shrink
        below = jnp.maximum(1 - (higher + mass / 2), 1e-9)
        candidate = Candidate(mean, mass, below, mass / below * below.prod())
        return (higher + mass, add(totals, candidate)), None

    means, masses = _grid(belief, available, points)
    shrink = 1 / jnp.maximum(masses.sum(axis=0), 1)
    return lax.scan(descend, (jnp.zeros_like(shrink), start), (means, masses), reverse=True)[0][1]


def _grid(belief: Posterior, available: Mask, points: int) -> tuple[Array, Array]:
    """Discretises beliefs whose widths may differ by many orders of magnitude.

    The best mean is above the highest lower end, so no arm that matters is much narrower than
    the arm with that end. The grid is even across that arm, and geometric away from it.
    Returns its means, and the masses as `(points, arms)`.
    """
    extent = belief.latent_extent()
    anchor = jnp.argmax(only(available, extent.low, -jnp.inf))
    centre, unit = extent.mode[anchor], extent.scale[anchor]
    low, high = extent.low[anchor], only(available, extent.high, -jnp.inf).max()
    first, last = jnp.arcsinh((low - centre) / unit), jnp.arcsinh((high - centre) / unit)
    spacing = (last - first) / points
    growth = jnp.exp(first + spacing * (jnp.arange(points, dtype=float) + 0.5))
    offsets = unit * (growth - 1 / growth) / 2
    widths = unit * spacing * (growth + 1 / growth) / 2
    if points > _COARSE:
        log_density = belief.latent_log_density(centre + offsets[:, None])
    else:
        log_density = belief.latent_log_density_around(centre, offsets[:, None])
    masses = only(available, jnp.exp(log_density) * widths[:, None], 0)
    return belief.from_latent(centre + offsets), masses


def probability_best(belief: Posterior, available: Mask = True, *, points: int = 1024) -> Array:
    """The probability that each arm has the highest mean, which Thompson sampling plays by.

    `belief` has one entry per arm. The error is below 1e-3, and falls as `1 / points**2`.

    >>> import jaxbandits as jb
    >>> [round(float(p), 3) for p in probability_best(jb.posteriors.Beta([2, 1], 1))]
    [0.667, 0.333]
    """
    belief = belief.per_arm()
    zeros = jnp.zeros_like(belief.moments()[0])
    best = integrate(lambda best, at: best + at.winning, zeros, belief, available, points)
    return normalised(best)
