"""Agents that score arms by a posterior. The default prior is `Beta(1, 1)`."""

import jax.numpy as jnp
from jax import Array

from jaxbandits import checks
from jaxbandits.agents.bandit.agent import BanditAgent, Score
from jaxbandits.checks import NON_NEGATIVE, Scalar
from jaxbandits.estimates import Estimates, SampleAverages
from jaxbandits.posteriors import Beta, Posterior
from jaxbandits.posteriors.best_arm import probability_best
from jaxbandits.protocols import Key, Spec
from jaxbandits.selectors import Greedy, Mask, Selector


class PosteriorScore(Score):
    prior: Posterior

    @property
    def needs_variance(self) -> bool:
        return self.prior.needs_variance

    def check_suits(self, spec: Spec) -> None:
        self.prior.check_suits(spec)

    def means(self, arms: Estimates) -> Array:
        return self.prior.condition(arms).moments()[0]


class PosteriorSample(PosteriorScore):
    def __call__(self, key: Key, arms: Estimates, t: Array) -> Array:
        return self.prior.condition(arms).latent_sample(key)

    def probabilities(
        self, selector: Selector, arms: Estimates, clock: Array, t: Array, available: Mask
    ) -> Array:
        return probability_best(self.prior.condition(arms), available)


def thompson(*, prior: Posterior | None = None) -> BanditAgent:
    """Draws each arm's mean from its posterior, and plays the highest draw (Thompson, 1933).

    `prior` is a `Beta` (the default), `Normal`, `NormalGamma` or `Gamma` from `jb.posteriors`.
    """
    return BanditAgent(SampleAverages(), PosteriorSample(checked_prior(prior)), Greedy())


class PosteriorBound(PosteriorScore):
    c: Scalar

    def __call__(self, key: Key, arms: Estimates, t: Array) -> Array:
        mean, std = self.prior.condition(arms).moments()
        return mean + self.c * jnp.where(self.c == 0, 0, std)  # the std may be infinite


def posterior_ucb(*, c: Scalar = 2.0, prior: Posterior | None = None) -> BanditAgent:
    """Plays the highest posterior mean plus `c` posterior standard deviations.

    With a normal posterior this is interval estimation (Kaelbling, 1993).
    """
    score = PosteriorBound(checked_prior(prior), checks.number("c", c, NON_NEGATIVE))
    return BanditAgent(SampleAverages(), score, Greedy())


class PosteriorQuantile(PosteriorScore):
    def __call__(self, key: Key, arms: Estimates, t: Array) -> Array:
        return self.prior.condition(arms).latent_quantile(1 / t)


def bayes_ucb(*, prior: Posterior | None = None) -> BanditAgent:
    """Plays the highest posterior quantile at level `1 - 1/t`.

    From Kaufmann, Cappé and Garivier (2012).
    """
    return BanditAgent(SampleAverages(), PosteriorQuantile(checked_prior(prior)), Greedy())


def checked_prior(prior: Posterior | None) -> Posterior:
    if prior is None:
        return Beta()
    if not isinstance(prior, Posterior):
        raise TypeError(
            f"prior must be a belief about a mean, such as jb.posteriors.Beta(1, 1), got {prior!r}"
        )
    return prior
