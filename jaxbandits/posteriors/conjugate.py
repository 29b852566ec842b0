"""Conjugate beliefs about mean rewards and about outcome probabilities.

Parameters are numbers or arrays, so one class serves one arm, all arms, or a table of them.
"""

from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxbandits import checks
from jaxbandits.checks import POSITIVE
from jaxbandits.estimates import Estimates
from jaxbandits.numerics import densities, quantiles, samplers
from jaxbandits.posteriors.base import REACH, Extent, Numbers, Posterior
from jaxbandits.protocols import Key, Spec


class Beta(Posterior):
    """For rewards in [0, 1]. A reward r adds r to `alpha` and `1 - r` to `beta`.

    >>> mean, std = Beta(1, 1).update(1).moments()
    >>> round(float(mean), 4)
    0.6667
    """

    alpha: Array
    beta: Array

    def __init__(self, alpha: Numbers = 1.0, beta: Numbers = 1.0) -> None:
        self.alpha = checks.array("alpha", alpha, POSITIVE)
        self.beta = checks.array("beta", beta, POSITIVE)

    def condition(self, data: Estimates) -> Self:
        failures = jnp.maximum(data.pulls - data.total, 0)
        return self.replace(alpha=self.alpha + data.total, beta=self.beta + failures)

    def moments(self) -> tuple[Array, Array]:
        count = self.alpha + self.beta
        mean = self.alpha / count
        return mean, jnp.sqrt(mean * self.beta / (count * (count + 1)))

    def latent_sample(self, key: Key) -> Array:
        return samplers.logit_beta(key, self.alpha, self.beta)

    def latent_quantile(self, tail: ArrayLike) -> Array:
        return quantiles.beta_upper_logit(tail, self.alpha, self.beta)

    def latent_log_density(self, latent: Array) -> Array:
        return densities.logit_beta(latent, self.alpha, self.beta)

    def latent_log_density_around(self, centre: Array, offsets: Array) -> Array:
        return densities.logit_beta_around(centre, offsets, self.alpha, self.beta)

    def latent_log_slope(self, latent: Array) -> Array:
        odds = jnp.exp(latent)
        return (self.alpha - self.beta * odds) / (1 + odds)

    def latent_extent(self) -> Extent:
        return Extent.skewed(jnp.log(self.alpha / self.beta), 1 / self.alpha, 1 / self.beta)

    def from_latent(self, latent: Array) -> Array:
        return jax.nn.sigmoid(latent)

    def check_suits(self, spec: Spec) -> None:
        super().check_suits(spec)
        fix = "pass prior=jb.posteriors.Normal() or NormalGamma()"
        spec.require_rewards(0, 1, who="a Beta prior", fix=fix)


class Normal(Posterior):
    """The mean is N(mean, std^2), and rewards scatter about it with a known `noise_std`."""

    mean: Array
    std: Array
    noise_std: Array

    def __init__(self, mean: Numbers = 0.0, std: Numbers = 1.0, noise_std: Numbers = 1.0) -> None:
        self.mean = checks.array("mean", mean)
        self.std = checks.array("std", std, POSITIVE)
        self.noise_std = checks.array("noise_std", noise_std, POSITIVE)

    def condition(self, data: Estimates) -> Self:
        prior_pulls = (self.noise_std / self.std) ** 2
        pulls = prior_pulls + data.pulls
        mean = (prior_pulls * self.mean + data.total) / pulls
        return self.replace(mean=mean, std=self.noise_std * jax.lax.rsqrt(pulls))

    def moments(self) -> tuple[Array, Array]:
        return self.mean, self.std

    def latent_sample(self, key: Key) -> Array:
        return self.mean + self.std * samplers.normal(key, self._shape)

    def latent_quantile(self, tail: ArrayLike) -> Array:
        return self.mean + self.std * quantiles.normal_upper(tail)

    def latent_log_density(self, latent: Array) -> Array:
        return densities.normal((latent - self.mean) / self.std) - jnp.log(self.std)

    def latent_extent(self) -> Extent:
        reach = REACH * self.std
        return Extent(self.mean - reach, self.mean, self.std, self.mean + reach)


class NormalGamma(Posterior):
    """For normal rewards whose noise is unknown too.

    The noise precision is Gamma(shape, rate). Given it, the mean is normal about `mean`, as
    if from `count` rewards. The mean alone is Student's t, with `2 * shape` degrees of freedom.
    """

    needs_variance: ClassVar[bool] = True

    mean: Array
    count: Array
    shape: Array
    rate: Array

    def __init__(
        self, mean: Numbers = 0.0, count: Numbers = 1.0, shape: Numbers = 1.0, rate: Numbers = 1.0
    ) -> None:
        self.mean = checks.array("mean", mean)
        self.count = checks.array("count", count, POSITIVE)
        self.shape = checks.array("shape", shape, POSITIVE)
        self.rate = checks.array("rate", rate, POSITIVE)

    def condition(self, data: Estimates) -> Self:
        count = self.count + data.pulls
        surprise = self.count / count * (data.mean - self.mean) ** 2
        return self.replace(
            mean=(self.count * self.mean + data.total) / count,
            count=count,
            shape=self.shape + data.pulls / 2,
            rate=self.rate + data.pulls * (data.variance + surprise) / 2,
        )

    def moments(self) -> tuple[Array, Array]:
        """The standard deviation is infinite until `shape` exceeds 1."""
        return self.mean, jnp.sqrt(self.rate / (self.count * jnp.maximum(self.shape - 1, 0)))

    def latent_sample(self, key: Key) -> Array:
        precision_key, mean_key = jax.random.split(key)
        log_gamma = samplers.log_gamma(precision_key, jnp.broadcast_to(self.shape, self._shape))
        std = jnp.sqrt(self.rate / self.count) * jnp.exp(-log_gamma / 2)
        return self.mean + std * samplers.normal(mean_key, self._shape)

    def latent_quantile(self, tail: ArrayLike) -> Array:
        return self.mean + self._scale * quantiles.student_upper(tail, 2 * self.shape)

    def latent_log_density(self, latent: Array) -> Array:
        t = (latent - self.mean) / self._scale
        return densities.student(t, 2 * self.shape) - jnp.log(self._scale)

    def latent_extent(self) -> Extent:
        exponent = jnp.minimum(REACH**2 / (2 * self.shape), 60)
        reach = self._scale * jnp.sqrt(2 * self.shape * jnp.expm1(exponent))
        return Extent(self.mean - reach, self.mean, self._scale, self.mean + reach)

    @property
    def _scale(self) -> Array:
        return jnp.sqrt(self.rate / (self.shape * self.count))


class Gamma(Posterior):
    """A Gamma(shape, rate) belief about the rate of "poisson" or "exponential" arms.

    The mean of a Poisson arm is its rate, and that of an exponential arm is one over its rate.
    """

    shape: Array
    rate: Array
    family: str = eqx.field(static=True)

    def __init__(self, shape: Numbers = 1.0, rate: Numbers = 1.0, family: str = "poisson") -> None:
        self.shape = checks.array("shape", shape, POSITIVE)
        self.rate = checks.array("rate", rate, POSITIVE)
        self.family = checks.choice("family", family, ("poisson", "exponential"))

    @property
    def _sign(self) -> int:
        """The latent scale is the logarithm of the mean, which is this times that of the rate."""
        return 1 if self.family == "poisson" else -1

    def condition(self, data: Estimates) -> Self:
        events, time = (data.total, data.pulls)[:: self._sign]
        return self.replace(shape=self.shape + events, rate=self.rate + time)

    def moments(self) -> tuple[Array, Array]:
        """For exponential arms they are infinite until `shape` exceeds 1, and 2."""
        if self.family == "poisson":
            return self.shape / self.rate, jnp.sqrt(self.shape) / self.rate
        mean = self.rate / jnp.maximum(self.shape - 1, 0)
        return mean, mean / jnp.sqrt(jnp.maximum(self.shape - 2, 0))

    def latent_sample(self, key: Key) -> Array:
        draw = samplers.log_gamma(key, jnp.broadcast_to(self.shape, self._shape))
        return self._sign * (draw - jnp.log(self.rate))

    def latent_quantile(self, tail: ArrayLike) -> Array:
        quantile = quantiles.gamma_upper_log(tail, self.shape, self._sign)
        return self._sign * (quantile - jnp.log(self.rate))

    def latent_log_density(self, latent: Array) -> Array:
        return densities.log_gamma(self._sign * latent + jnp.log(self.rate), self.shape)

    def latent_extent(self) -> Extent:
        mode = self._sign * jnp.log(self.shape / self.rate)
        return Extent.skewed(mode, *(1 / self.shape, 0.0)[:: self._sign])

    def from_latent(self, latent: Array) -> Array:
        return jnp.exp(latent)

    def check_suits(self, spec: Spec) -> None:
        super().check_suits(spec)
        spec.require_rewards(
            0, jnp.inf, who="a Gamma prior", fix="pass prior=jb.posteriors.Normal()"
        )
        if self.family == "poisson" and not spec.integer_rewards:
            raise ValueError(
                "a Gamma prior is for Poisson counts by default, but these rewards are not whole "
                'numbers; pass prior=jb.posteriors.Gamma(family="exponential")'
            )


class Dirichlet(eqx.Module):
    """A belief about the probabilities of the outcomes that lie along the last axis."""

    concentration: Array

    def __init__(self, concentration: Numbers) -> None:
        self.concentration = checks.array("concentration", concentration, POSITIVE)
        if self.concentration.ndim == 0:
            raise ValueError(f"concentration needs one number per outcome, got {concentration}")

    def condition(self, counts: Array) -> Self:
        """The belief after seeing each outcome so many times."""
        return jax.tree.map(lambda concentration: concentration + counts, self)

    def moments(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of each probability."""
        total = self.concentration.sum(axis=-1, keepdims=True)
        mean = self.concentration / total
        return mean, jnp.sqrt(mean * (1 - mean) / (total + 1))

    def sample(self, key: Key) -> Array:
        return samplers.dirichlet(key, self.concentration)
