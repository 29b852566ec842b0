"""Gittins indices in the form that an agent can look up on every step."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.planning.gittins import beta, normal
from jaxbandits.posteriors import Beta, Normal

DEPTH = 200
LONGEST_HORIZON = 2000

_FAR_PULLS = DEPTH / np.linspace(1, 1 / 64, 6) ** 2  # evenly spaced in 1 / sqrt(pulls)
_FAR_COLUMNS = 64  # of means, evenly spaced in `_place`
_EVERY_END = 128  # finite-horizon tables are exact up to here, and a sixteenth apart beyond


class Indices(eqx.Module):
    @abc.abstractmethod
    def __call__(self, belief: Any, wins: Array, pulls: Array, t: Array) -> Array:
        """Each arm's index on step `t`, from its posterior and its whole counts."""


class NormalIndices(Indices):
    curve: Array

    @classmethod
    def build(cls, discount: float) -> Self:
        return cls(jnp.asarray(normal.table(discount), float))

    def __call__(self, belief: Normal, wins: Array, pulls: Array, t: Array) -> Array:
        return belief.mean + normal.bonus(self.curve, belief.std, belief.noise_std)


class BetaIndices(Indices):
    """Exact for an arm's first `DEPTH` pulls. After that, `pulls * bonus` is interpolated."""

    near: Array  # (priors, pulls, wins)
    far: Array  # (_FAR_PULLS, _FAR_COLUMNS)

    @classmethod
    def build(cls, prior: Beta, discount: float) -> Self:
        near = [_near(a, b, discount) for a, b in _per_arm(prior)]
        return cls(jnp.asarray(np.stack(near)), jnp.asarray(_far(discount), float))

    def __call__(self, belief: Beta, wins: Array, pulls: Array, t: Array) -> Array:
        count = belief.alpha + belief.beta
        mean = belief.alpha / count
        row = (1 - jnp.sqrt(DEPTH / count)) / (1 - 1 / 64) * (len(_FAR_PULLS) - 1)
        column = _place(mean) * (_FAR_COLUMNS - 1)
        scaled = jax.scipy.ndimage.map_coordinates(self.far, [row, column], 1, mode="nearest")
        near = self.near[jnp.arange(len(self.near)), pulls, wins]
        return jnp.where(pulls < DEPTH, near, mean + scaled / count)


class FiniteHorizonIndices(Indices):
    """One lattice for each of several ends: an arm's pulls so far, plus the steps that remain."""

    lattices: Array  # (priors, entries), each lattice a triangle, row by row
    ends: Array
    starts: Array  # where each end's lattice begins
    next_end: Array  # for each whole number, the first of `ends` that is at least as large

    @classmethod
    def build(cls, prior: Beta, horizon: int) -> Self:
        ends = _ends(horizon)
        lattices = np.stack([_finite(a, b, horizon) for a, b in _per_arm(prior)])
        starts = np.cumsum([0, *(ends * (ends + 1) // 2)])[:-1]
        whole = (ends, starts, np.searchsorted(ends, np.arange(horizon + 1)))
        return cls(jnp.asarray(lattices), *(jnp.asarray(x, jnp.int32) for x in whole))

    def __call__(self, belief: Beta, wins: Array, pulls: Array, t: Array) -> Array:
        horizon, mean = len(self.next_end) - 1, belief.moments()[0]
        end = jnp.minimum(pulls + horizon - t.astype(jnp.int32) + 1, horizon)

        def entry(which: Array) -> tuple[Array, Array]:
            """The pulls that would follow this one, and the bonus, at one of the ends."""
            place = self.starts[which] + pulls * (pulls + 1) // 2 + wins
            following = jnp.maximum(self.ends[which] - pulls - 1, 0)
            bonus = self.lattices[jnp.arange(len(self.lattices)), place] - mean
            return following.astype(float), jnp.where(following > 0, bonus, 0)

        above = self.next_end[jnp.maximum(end, 0)]
        (fewer, low), (more, high) = entry(jnp.maximum(above - 1, 0)), entry(above)
        now = jnp.maximum(end - pulls - 1, 0).astype(float)
        fewer, now, more = map(_growth, (fewer, now, more))
        share = jnp.where(more > fewer, (now - fewer) / (more - fewer), 1)
        return mean + jnp.where(now > 0, low + share * (high - low), 0)


def _growth(following: Array) -> Array:
    """A bonus grows about as the pulls that follow, to the power 5/8. Roots vectorise."""
    root = jnp.sqrt(following)
    return root * jnp.sqrt(jnp.sqrt(root))


def _place(mean: Any, sqrt: Callable[[Any], Any] = jnp.sqrt) -> Any:
    """From 0 to 1, nearly as `arcsin(sqrt(mean))` goes, which XLA would not vectorise."""
    lean = sqrt(mean) - sqrt(1 - mean)
    return 0.5 + lean * (0.45 + 0.05 * lean**2)


def _per_arm(prior: Beta) -> list[tuple[float, float]]:
    alpha, beta = np.broadcast_arrays(np.atleast_1d(prior.alpha), np.atleast_1d(prior.beta))
    return list(zip(alpha.tolist(), beta.tolist(), strict=True))


@functools.lru_cache(maxsize=64)
def _near(alpha: float, beta_: float, discount: float) -> np.ndarray:
    return beta.lattice(alpha, beta_, discount, DEPTH, beta.lookahead(discount))


@functools.cache
def _far(discount: float) -> np.ndarray:
    fine = np.sin(np.linspace(0, np.pi / 2, 10_000)) ** 2
    means = np.interp(np.linspace(0, 1, _FAR_COLUMNS), _place(fine, np.sqrt), fine)
    pulls, mean = np.meshgrid(_FAR_PULLS, means, indexing="ij")
    # Beyond some thousands of pulls the scaled bonus stops changing, and float32 would blur it.
    pulls = np.minimum(pulls, 100 / (1 - discount) + DEPTH)
    mean = np.clip(mean, 1e-9, 1 - 1e-7)
    return pulls * (beta.index(mean * pulls, (1 - mean) * pulls, discount) - mean)


def _ends(horizon: int) -> np.ndarray:
    ends = [horizon]
    while ends[-1] > 1:
        ends.append(ends[-1] - (1 if ends[-1] <= _EVERY_END else math.ceil(ends[-1] / 16)))
    return np.array(ends[::-1])


@functools.lru_cache(maxsize=8)
def _finite(alpha: float, beta_: float, horizon: int) -> np.ndarray:
    def triangle(end: int) -> np.ndarray:
        short = end <= _EVERY_END
        sizes = (
            {"width": _EVERY_END, "prices": 1024} if short else {"width": horizon, "prices": 512}
        )
        return beta.lattice(alpha, beta_, 1.0, end, 0, **sizes)[np.tril_indices(end)]

    return np.concatenate([triangle(int(end)) for end in _ends(horizon)])
