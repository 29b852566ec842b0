"""The gradient bandit, which learns preferences instead of values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits import checks
from jaxbandits.checks import POSITIVE, Scalar
from jaxbandits.numerics import samplers
from jaxbandits.numerics.sums import Sum
from jaxbandits.protocols import Agent, Key, Obs, Spec, Transition, unmask
from jaxbandits.selectors import any_leader, only


class GradientState(NamedTuple):
    preferences: Sum  # late updates are far smaller than the preferences' rounding
    rewards: Sum
    updates: Array


class GradientBandit(Agent):
    step_size: Scalar
    baseline: bool | Array

    def init(self, key: Key, spec: Spec) -> GradientState:
        return GradientState(Sum.zeros((spec.actions,)), Sum.zeros(), jnp.int32(0))

    def act(self, key: Key, state: GradientState, obs: Obs) -> tuple[GradientState, Array]:
        return state, samplers.choose(key, self.probabilities(state, obs))

    def probabilities(self, state: GradientState, obs: Obs) -> Array:
        return jax.nn.softmax(only(unmask(obs)[1], state.preferences.value, -jnp.inf))

    def recommend(self, key: Key, state: GradientState) -> Array:
        return any_leader(key, state.preferences.value)

    def update(self, key: Key, state: GradientState, transition: Transition) -> GradientState:
        reward, policy = transition.reward, self.probabilities(state, transition.obs)
        rewards, updates = state.rewards.add(reward), state.updates + 1
        advantage = reward - jnp.where(self.baseline, rewards.value / updates.astype(float), 0)
        direction = jax.nn.one_hot(transition.action, len(policy)) - policy
        preferences = state.preferences.add(self.step_size * advantage * direction)
        return GradientState(preferences, rewards, updates)


def gradient_bandit(*, step_size: Scalar = 0.1, baseline: bool = True) -> GradientBandit:
    """Plays the softmax of preferences, which climb the gradient of the expected reward.

    They move by `step_size * (reward - b) * (played - policy)`, where b is the mean of all
    rewards, this one included, or 0 without a `baseline` (Sutton and Barto, 2018, section 2.8).
    """
    return GradientBandit(
        checks.number("step_size", step_size, POSITIVE), checks.flag("baseline", baseline)
    )
