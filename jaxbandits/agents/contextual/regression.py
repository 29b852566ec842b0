"""Linear models: one for all arms if each has features, or one per arm over a shared context."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.agents.contextual.agent import Model, has_arm_features
from jaxbandits.checks import Scalar
from jaxbandits.numerics import samplers
from jaxbandits.numerics.products import matmul
from jaxbandits.posteriors.linear import Evidence, LinearGaussian
from jaxbandits.protocols import Key, Spec

_NEWTON_STEPS = 5


class Fit(NamedTuple):
    belief: LinearGaussian  # with a leading axis of arms, where each has its own
    updates: Array


class LinearModel(Model):
    """Bayesian least squares, in which older rows may be discounted."""

    prior: LinearGaussian
    discount: Scalar | None = None
    intercept: bool = eqx.field(static=True, default=False)

    def init(self, key: Key, spec: Spec) -> Fit:
        assert spec.context is not None
        belief = self.prior.sized(spec.context[-1] + self.intercept)
        if len(spec.context) == 1:
            belief = jax.tree.map(lambda x: jnp.broadcast_to(x, (spec.actions, *x.shape)), belief)
        return Fit(belief, jnp.int32(0))

    def update(self, key: Key, state: Fit, context: Array, arm: Array, reward: Array) -> Fit:
        belief, features = state.belief, self.features(context)
        if self.discount is not None:
            belief = _each(self._forget, belief, state.updates)
        if has_arm_features(context):
            belief = belief.absorb(features[arm], self.evidence(reward))
        else:
            played = jax.tree.map(lambda x: x[arm], belief).absorb(features, self.evidence(reward))
            belief = jax.tree.map(lambda x, new: x.at[arm].set(new), belief, played)
        return Fit(belief, state.updates + 1)

    def moments(self, state: Fit, context: Array) -> tuple[Array, Array]:
        return _each(LinearGaussian.moments, state.belief, self.features(context))

    def sample(self, key: Key, state: Fit, context: Array, scale: Scalar) -> Array:
        if has_arm_features(context):
            return matmul(self.features(context), state.belief.sample(key, scale))
        # Separate models are independent, so a number for each arm is a joint draw.
        mean, std = self.moments(state, context)
        return mean + scale * std * samplers.normal(key, mean.shape)

    def posterior(self, state: Fit) -> LinearGaussian:
        return state.belief

    def emptied(self, state: Fit) -> Fit:
        """Back at the prior."""
        prior = self.prior.sized(state.belief.mean.shape[-1])
        belief = jax.tree.map(lambda x, old: jnp.broadcast_to(x, old.shape), prior, state.belief)
        return state._replace(belief=belief)

    def fitted(
        self, state: Fit, rows: Array, arms: Array | None, rewards: Array, used: Array
    ) -> Fit:
        """After many rows of played features at once, of which only the `used` count.

        `arms` says whose model each row is for, or is None if there is only one.
        """

        def fit(belief: LinearGaussian, used: Array) -> LinearGaussian:
            return belief.fitted(self.features(rows), rewards, used)

        if arms is None:
            return state._replace(belief=fit(state.belief, used))
        own = arms == jnp.arange(len(state.belief.mean), dtype=arms.dtype)[:, None]
        return state._replace(belief=jax.vmap(fit)(state.belief, used & own))

    def features(self, context: Array) -> Array:
        if not self.intercept:
            return context
        return jnp.concatenate([jnp.ones_like(context[..., :1]), context], axis=-1)

    def evidence(self, reward: Array) -> Evidence:
        return self.prior.evidence(reward)

    def _forget(self, belief: LinearGaussian, updates: Array) -> LinearGaussian:
        """Discounts everything, then gives one weight, in turn, its prior back.

        Without that, the width of a direction that is never seen would overflow. To restore
        every weight on every step would cost O(d^3).
        """
        assert self.discount is not None
        size = len(belief.mean)
        prior, turn = self.prior.sized(size), updates % size
        age = jnp.minimum(updates + 1, size).astype(float)
        lost = -jnp.expm1(age * jnp.log(self.discount)) * prior.precisions.value[turn]
        return belief.faded(self.discount).absorb(
            jax.nn.one_hot(turn, size), lambda mean, _: (lost * (prior.mean[turn] - mean), lost)
        )


class LogisticModel(LinearModel):
    """Logistic regression by a normal belief, fitted after each reward. It predicts log-odds."""

    def init(self, key: Key, spec: Spec) -> Fit:
        spec.require_rewards(0, 1, who="a logistic model", fix="use lin_ucb or lin_thompson")
        return super().init(key, spec)

    def evidence(self, reward: Array) -> Evidence:
        def expected(mean: Array, variance: Array) -> tuple[Array, Array]:
            """The slope and curvature on average under the updated belief, by Newton's method.

            It starts from the sigmoid's point of inflection, so that it does not overshoot.
            """
            log_odds, remaining = jnp.zeros_like(mean), variance
            for _ in range(_NEWTON_STEPS):
                flattening = lax.rsqrt(1 + math.pi / 8 * remaining)  # of an averaged sigmoid
                click = jax.nn.sigmoid(flattening * log_odds)
                curvature = flattening * click * (1 - click)
                slope = reward - click + curvature * (log_odds - mean)
                remaining = variance / (1 + variance * curvature)
                log_odds = mean + remaining * slope
            return slope, curvature

        return expected


def _each(method: Callable[..., Any], belief: LinearGaussian, argument: Array) -> Any:
    """Applies `method` to the one belief, or to every arm's."""
    return (jax.vmap(method, (0, None)) if belief.mean.ndim == 2 else method)(belief, argument)
