"""Black-box search over a policy's weights. It sees only the return of each episode."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits import checks
from jaxbandits.agents.deep import task
from jaxbandits.agents.learning.networks import Builder, Network, as_builder
from jaxbandits.checks import POSITIVE, WHOLE, Scalar
from jaxbandits.numerics.products import matmul
from jaxbandits.protocols import Agent, Key, Obs, Spec, Transition, unmask
from jaxbandits.selectors import any_leader


class SearchState(NamedTuple):
    spec: Spec
    centre: Network
    directions: Any  # the parameters' shapes, with a last axis of the directions
    tried: Network  # in this trial
    returns: Array  # of each trial: along the first direction, against it, along the second, ...
    trial: Array
    age: Array


class RandomSearch(Agent):
    builder: Builder = eqx.field(static=True)
    directions: int = eqx.field(static=True)
    noise_std: Scalar
    step_size: Scalar
    hold: Scalar

    def init(self, key: Key, spec: Spec) -> SearchState:
        network_key, round_key = jax.random.split(key)
        centre = Network.build(self.builder, network_key, task.input_size(spec), spec.actions)
        return self._new_round(round_key, spec, centre)

    def act(self, key: Key, state: SearchState, obs: Obs) -> tuple[SearchState, Array]:
        scores = state.tried(task.encode(state.spec, obs))
        return state, any_leader(key, scores, unmask(obs)[1])

    def update(self, key: Key, state: SearchState, transition: Transition) -> SearchState:
        age = task.next_age(state.age, transition, self.hold)
        returns = state.returns.at[state.trial].add(transition.reward)
        trial = state.trial + (age == 0).astype(jnp.int32)
        tried = lax.cond(
            age == 0,
            lambda: self._tried(state.centre, state.directions, trial),
            lambda: state.tried,
        )
        return state._replace(tried=tried, returns=returns, trial=trial, age=age)

    def wants_plan(self, state: SearchState) -> Array:
        return state.trial >= len(state.returns)

    def plan(self, key: Key, state: SearchState) -> SearchState:
        gains, spread = state.returns[::2] - state.returns[1::2], state.returns.std()
        weights = gains / jnp.where(spread > 0, spread, 1) / self.directions
        ascent = jax.tree.map(lambda x: matmul(x, weights), state.directions)
        return self._new_round(key, state.spec, state.centre.moved(self.step_size, ascent))

    def _new_round(self, key: Key, spec: Spec, centre: Network) -> SearchState:
        directions = jax.vmap(centre.noise, out_axes=-1)(jax.random.split(key, self.directions))
        zero, returns = jnp.int32(0), jnp.zeros(2 * self.directions)
        tried = self._tried(centre, directions, zero)
        return SearchState(spec, centre, directions, tried, returns, zero, zero)

    def _tried(self, centre: Network, directions: Any, trial: Array) -> Network:
        direction = jax.tree.map(lambda x: x[..., trial // 2], directions)
        return centre.moved(jnp.where(trial % 2 == 0, self.noise_std, -self.noise_std), direction)


def random_search(
    *,
    noise_std: Scalar = 1.0,
    step_size: Scalar = 0.5,
    directions: int = 8,
    network: Builder | Sequence[int] = (),
    hold: Scalar = task.HOLD,
) -> RandomSearch:
    """Plays a network's highest output, with the weights `w + noise_std * d` for one episode.

    The next has `w - noise_std * d`. After `directions` normal draws of `d`, `w` moves by
    `step_size * mean((R+ - R-) * d) / std(R)`, where `R` are the returns (Mania, Guy and Recht,
    2018). An episode counts as over after `hold` steps. The default network is linear.
    """
    return RandomSearch(
        as_builder(network),
        checks.count("directions", directions),
        checks.number("noise_std", noise_std, POSITIVE),
        checks.number("step_size", step_size, POSITIVE),
        checks.number("hold", hold, WHOLE),
    )
