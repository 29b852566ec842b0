"""A conjugate belief about an MDP: Dirichlet rows, and a posterior for each mean reward."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.agents.mdp import task
from jaxbandits.agents.mdp.experience import Experience
from jaxbandits.checks import Scalar
from jaxbandits.numerics import samplers
from jaxbandits.planning.mdp.model import TabularSpec, Transitions, any_state
from jaxbandits.planning.mdp.moves import Moves
from jaxbandits.posteriors import Beta, NormalGamma, Posterior
from jaxbandits.protocols import Key

_ATOMS = 4  # the random states that stand in for the prior of a sparse row


class Belief(NamedTuple):
    """A posterior over MDPs. `concentration` is the prior count of each next state."""

    seen: Experience
    concentration: Scalar
    rewards: Posterior

    @property
    def prior_visits(self) -> Scalar:
        return self.concentration * len(self.seen.counts)

    def mean(self) -> tuple[Transitions, Array]:
        """The mean transitions and rewards."""
        share = 1 / (self.seen.visits + self.prior_visits)
        counts = self.seen.counts.astype(float)
        rows = Transitions(
            counts * share[..., None], self.seen.successors, self.prior_visits * share
        )
        return rows, self.rewards.moments()[0]

    def sample(self, key: Key, shape: tuple[int, ...] = ()) -> tuple[Transitions, Array]:
        """The transitions and rewards of one MDP, or of as many as `shape` says."""
        row_key, reward_key = jax.random.split(key)
        pairs = (*shape, *self.seen.visits.shape)
        rewards = jax.tree.map(lambda x: jnp.broadcast_to(x, pairs), self.rewards)
        counts = jnp.broadcast_to(self.seen.counts, (*shape, *self.seen.counts.shape)).astype(float)
        if self.seen.successors is None:
            rows = Transitions(samplers.dirichlet(row_key, counts + self.concentration))
        else:
            rows = self._sparse_rows(row_key, counts, self.seen.successors)
        return rows, rewards.sample(reward_key)

    def _sparse_rows(self, key: Key, counts: Array, successors: Array | Moves) -> Transitions:
        """Draws rows without touching every state.

        The prior's part of a row goes to a few random states, shrunk towards an even spread by
        just enough to give the row the exact mean and covariance of the Dirichlet posterior.
        """
        weight_key, atom_key = jax.random.split(key)
        atoms, each = (*counts.shape[:-1], _ATOMS), self.prior_visits / _ATOMS
        tiny = jnp.finfo(counts.dtype).tiny ** 0.5
        shapes = jnp.concatenate([jnp.maximum(counts, tiny), jnp.full(atoms, each)], axis=-1)
        listed, prior = jnp.split(samplers.dirichlet(weight_key, shapes), [counts.shape[-1]], -1)
        kept = jax.lax.rsqrt(1 + each)
        strays = any_state(samplers.uniform(atom_key, atoms), len(self.seen.counts))
        if isinstance(successors, Moves):
            successors = Moves(successors.offsets, strays)
        else:
            successors = jnp.concatenate([jnp.broadcast_to(successors, counts.shape), strays], -1)
        probabilities = jnp.concatenate([listed, kept * prior], axis=-1)
        return Transitions(probabilities, successors, (1 - kept) * prior.sum(axis=-1))


class Prior(eqx.Module):
    """By default rows have the concentration 1/S, and rewards a normal-gamma prior at the top."""

    concentration: Scalar | None
    rewards: Posterior | None

    def __init__(self, concentration: Scalar | None, reward_prior: Posterior | None) -> None:
        if not isinstance(reward_prior, Posterior | None):
            raise TypeError(
                "reward_prior must be a belief about a mean, such as jb.posteriors.Normal(), "
                f"got {reward_prior!r}"
            )
        self.concentration = task.optional("concentration", concentration)
        self.rewards = reward_prior

    @property
    def needs_variance(self) -> bool:
        return self.rewards is None or self.rewards.needs_variance

    def check_suits(self, spec: TabularSpec) -> None:
        if isinstance(self.rewards, Beta):
            fix = "pass reward_prior=jb.posteriors.Normal() or NormalGamma()"
            spec.require_rewards(0, 1, who="a Beta prior", fix=fix)
        pairs = spec.states, spec.actions
        for shape in map(jnp.shape, jax.tree.leaves(self.rewards)):
            if shape not in ((), pairs[1:], (spec.states, 1), pairs):
                raise ValueError(
                    f"reward_prior has a parameter of shape {shape}; give each one number, "
                    f"or one for every state and action, in the shape {pairs}"
                )

    def condition(self, spec: TabularSpec, seen: Experience) -> Belief:
        top, span = task.reward_scale(spec)
        rewards = NormalGamma(top, 1, 1, span**2) if self.rewards is None else self.rewards
        concentration = 1 / spec.states if self.concentration is None else self.concentration
        return Belief(seen, concentration, rewards.condition(seen.estimates()))
