"""All that an agent has seen of an MDP, as counts."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.estimates import Estimates, Moments, SampleAverages
from jaxbandits.numerics.sums import Sum
from jaxbandits.planning.mdp.model import TabularSpec, Transitions
from jaxbandits.planning.mdp.moves import Moves
from jaxbandits.protocols import Transition

_FEW_STATES = 12  # up to here, arithmetic on zeros costs less than looking up successors


class Experience(NamedTuple):
    """Each state and action's rewards, and how often it led to each outcome.

    Outcome `k` is the spec's move `k` if it has `moves`. Otherwise it is state `k`, unless the MDP
    is large and sparse. Then each pair has only as many outcomes as it can need, and `successors`
    names them in the order in which they were met.
    """

    rewards: Moments
    counts: Array
    successors: Array | Moves | None

    @staticmethod
    def empty(spec: TabularSpec, variance: bool, dense_up_to: int = 0) -> "Experience":
        pairs = spec.states, spec.actions
        zeros = Sum.zeros(pairs)
        rewards = Moments(jnp.zeros(pairs, jnp.int32), zeros, zeros if variance else None)
        if spec.moves and spec.states > dense_up_to:
            counts = jnp.zeros((*pairs, len(spec.moves)), jnp.int32)
            return Experience(rewards, counts, Moves(spec.moves))
        sparse = spec.states > max(dense_up_to, _FEW_STATES, 4 * spec.branching)
        counts = jnp.zeros((*pairs, spec.branching if sparse else spec.states), jnp.int32)
        return Experience(rewards, counts, counts if sparse else None)

    def add(self, spec: TabularSpec, transition: Transition) -> "Experience":
        pair, reached = (transition.obs, transition.action), transition.next_obs
        reward, successors = transition.reward, self.successors
        if isinstance(successors, Moves):
            outcome = successors.outcome(transition.obs, reached, spec.states)
            # A step that the spec ruled out cannot be counted, so it must fail the run.
            reward = jnp.where(outcome < len(successors.offsets), reward, jnp.nan)
        else:
            if spec.terminal:  # one ending is as good as another
                reached = jnp.where(transition.terminated, spec.terminal[0], reached)
            outcome = reached
            if successors is not None:
                outcome = ((successors[pair] == reached) | (self.counts[pair] == 0)).argmax()
                successors = successors.at[*pair, outcome].set(jnp.int32(reached))
        rewards = self.rewards.add(pair, reward)  # type: ignore[arg-type]
        return Experience(rewards, self.counts.at[*pair, outcome].add(1), successors)

    @property
    def visits(self) -> Array:
        return self.rewards.pulls

    def estimates(self) -> Estimates:
        """The visits and the mean reward of each state and action."""
        return SampleAverages().estimates(self.rewards)

    def frequencies(self) -> Transitions:
        """The observed share of each outcome. An untried pair is given its first one."""
        visits = self.visits[..., None]
        first = (jnp.arange(self.counts.shape[-1]) == 0).astype(jnp.int32)
        share = 1 / jnp.maximum(visits, 1).astype(float)
        return Transitions(
            jnp.maximum(self.counts, first - visits).astype(float) * share, self.successors
        )
