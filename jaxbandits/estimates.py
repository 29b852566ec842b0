"""Running statistics of rewards, and the one view of them that scores and priors read."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandits.checks import Scalar
from jaxbandits.numerics.sums import Sum
from jaxbandits.protocols import Spec, State


class Estimates(NamedTuple):
    """What is known of each arm, as floats.

    Attributes:
        pulls: The number of rewards seen.
        total: Their sum.
        mean: Their mean, or the initial value for an untried arm.
        squares: Their summed squared deviations from the mean, if these are tracked.
    """

    pulls: Array
    total: Array
    mean: Array
    squares: Array | None = None

    @property
    def variance(self) -> Array:
        """The variance of the rewards seen, with `pulls` as the divisor; 0 for an untried arm."""
        if self.squares is None:
            raise ValueError("the variance is not tracked; pass variance=True to jb.agents.index")
        return jnp.maximum(self.squares, 0) / divisor(self.pulls)


class Statistics(eqx.Module):
    """A way to sum up each arm's rewards."""

    @abc.abstractmethod
    def init(self, spec: Spec, variance: bool) -> State:
        """The state before any reward. `variance` asks for the spread to be tracked too."""

    @abc.abstractmethod
    def update(self, state: State, arm: Array, reward: Array) -> State: ...

    @abc.abstractmethod
    def estimates(self, state: State) -> Estimates: ...

    def clock(self, arms: Estimates, t: Array) -> Array:
        """The time that confidence bounds should grow with on step `t`."""
        return t


class Wins(NamedTuple):
    """The sufficient statistics of rewards that are 0 or 1. Integers are exact, and fast."""

    pulls: Array
    wins: Array

    def add(self, arm: Array, reward: Array, times: Array | int = 1) -> "Wins":
        won = jnp.int32(reward != 0) * times
        return Wins(self.pulls.at[arm].add(times), self.wins.at[arm].add(won))

    def sums(self) -> tuple[Array, Array | None]:
        wins, losses = self.wins.astype(float), (self.pulls - self.wins).astype(float)
        return wins, wins * losses / divisor(self.pulls)


class Moments(NamedTuple):
    """The sufficient statistics of real rewards."""

    pulls: Array
    total: Sum
    squares: Sum | None

    def add(self, arm: Array, reward: Array, times: Array | int = 1) -> "Moments":
        """Counts a reward so many times: -1 takes it back."""
        squares, weight = self.squares, jnp.asarray(times, float)
        if squares is not None:
            mean = self.total.value[arm] / divisor(self.pulls[arm])
            squares = squares.add_at(
                arm, welford(self.pulls[arm].astype(float), mean, reward, weight)
            )
        return Moments(
            self.pulls.at[arm].add(times), self.total.add_at(arm, weight * reward), squares
        )

    def sums(self) -> tuple[Array, Array | None]:
        return self.total.value, None if self.squares is None else self.squares.value


class SampleAverages(Statistics):
    """Weighs all of an arm's rewards equally."""

    initial_value: Scalar = 0.0

    def init(self, spec: Spec, variance: bool) -> Wins | Moments:
        counts, zeros = jnp.zeros(spec.actions, jnp.int32), Sum.zeros((spec.actions,))
        if spec.binary_rewards:
            return Wins(counts, counts)
        return Moments(counts, zeros, zeros if variance else None)

    def update(self, state: Wins | Moments, arm: Array, reward: Array) -> Wins | Moments:
        return state.add(arm, reward)

    def estimates(self, state: Wins | Moments) -> Estimates:
        pulls, (total, squares) = state.pulls.astype(float), state.sums()
        mean = jnp.where(pulls > 0, total / divisor(pulls), self.initial_value)
        return Estimates(pulls, total, mean, squares)


class Values(NamedTuple):
    pulls: Array
    value: Array


class ConstantStep(Statistics):
    """Moves an arm's value by `step_size * (reward - value)`, so that old rewards fade."""

    step_size: Scalar
    initial_value: Scalar = 0.0

    def init(self, spec: Spec, variance: bool) -> Values:
        values = jnp.full(spec.actions, self.initial_value, float)
        return Values(jnp.zeros(spec.actions, jnp.int32), values)

    def update(self, state: Values, arm: Array, reward: Array) -> Values:
        change = self.step_size * (reward - state.value[arm])
        return Values(state.pulls.at[arm].add(1), state.value.at[arm].add(change))

    def estimates(self, state: Values) -> Estimates:
        pulls = state.pulls.astype(float)
        return Estimates(pulls, pulls * state.value, state.value)


def welford(pulls: Array, mean: Array, reward: Array, weight: Array | float = 1.0) -> Array:
    """What a reward adds to the squared deviations. A plain sum of squares would cancel."""
    deviation = reward - mean
    return weight * deviation * (deviation * pulls / divisor(pulls + weight))


def divisor(pulls: Array) -> Array:
    return jnp.where(pulls > 0, pulls, 1).astype(float)
