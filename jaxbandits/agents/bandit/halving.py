"""Best-arm identification on a fixed budget."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits import checks
from jaxbandits.checks import Scalar
from jaxbandits.estimates import divisor
from jaxbandits.numerics import samplers
from jaxbandits.numerics.sums import Sum
from jaxbandits.protocols import Agent, Key, Obs, Spec, Transition, unmask
from jaxbandits.selectors import any_leader, leaders, normalised


class Round(NamedTuple):
    active: Array
    pulls: Array  # in this round only, as are the totals
    total: Sum

    @staticmethod
    def among(active: Array) -> "Round":
        return Round(active, jnp.zeros(len(active), jnp.int32), Sum.zeros(active.shape))

    @property
    def means(self) -> Array:
        return jnp.where(self.pulls > 0, self.total.value / divisor(self.pulls), -jnp.inf)

    def beaten_by(self, key: Key) -> Array:
        """How many active arms are ahead of each, with ties broken at random.

        A sort would keep the time loop from being compiled as one kernel.
        """
        means, lots = self.means, samplers.uniform(key, self.active.shape)

        def count(rival: Array, ahead: Array) -> Array:
            later = rival > jnp.arange(len(lots))
            luckier = jnp.where(lots[rival] == lots, later, lots[rival] > lots)
            better = jnp.where(means[rival] == means, luckier, means[rival] > means)
            return ahead + (better & self.active[rival]).astype(jnp.int32)

        return lax.fori_loop(0, len(lots), count, jnp.zeros_like(self.pulls))


class SequentialHalving(Agent):
    budget: Scalar

    def prepared(self, spec: Spec, steps: int) -> Agent:
        least = spec.actions * _rounds(spec.actions)
        if not checks.is_traced(self.budget) and self.budget < least:
            raise ValueError(
                f"budget must be at least {least} for {spec.actions} arms, got {self.budget:g}"
            )
        return self

    def init(self, key: Key, spec: Spec) -> Round:
        return Round.among(jnp.ones(spec.actions, bool))

    def act(self, key: Key, state: Round, obs: Obs) -> tuple[Round, Array]:
        return state, samplers.choose(key, self._due(state, obs))

    def probabilities(self, state: Round, obs: Obs) -> Array:
        return normalised(self._due(state, obs))

    def update(self, key: Key, state: Round, transition: Transition) -> Round:
        arm, remaining = transition.action, state.active.sum()
        state = Round(
            state.active, state.pulls.at[arm].add(1), state.total.add_at(arm, transition.reward)
        )
        quota = jnp.floor(
            (self.budget + 0.5) / (remaining.astype(float) * _rounds(len(state.active)))
        )
        finished = jnp.all((state.pulls.astype(float) >= jnp.maximum(quota, 1)) | ~state.active)

        def halve() -> Round:
            return Round.among(state.active & (state.beaten_by(key) < (remaining + 1) // 2))

        return lax.cond(finished & (remaining > 1), halve, lambda: state)

    def recommend(self, key: Key, state: Round) -> Array:
        return any_leader(key, state.means, state.active)

    def _due(self, state: Round, obs: Obs) -> Array:
        """The least pulled of the arms still in the race."""
        return leaders(
            jnp.where(state.active, -state.pulls.astype(float), -jnp.inf), unmask(obs)[1]
        )


def sequential_halving(*, budget: Scalar) -> SequentialHalving:
    """Splits `budget` pulls over `ceil(log2(K))` rounds, and drops the worse half after each.

    A round shares its pulls equally, and judges by them alone (Karnin, Koren and Somekh, 2013).
    The last arm standing is played from then on.
    """
    return SequentialHalving(checks.number("budget", budget, checks.WHOLE))


def _rounds(arms: int) -> int:
    return max(math.ceil(math.log2(arms)), 1)
