"""Experience, then a planner, run when a trigger fires: the shape of every model-based agent."""

import abc
import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandits.agents.mdp import task
from jaxbandits.agents.mdp.experience import Experience
from jaxbandits.checks import Scalar
from jaxbandits.planning.mdp.model import TabularSpec
from jaxbandits.planning.mdp.objectives import (
    AverageReward,
    Convergence,
    Objective,
    Solution,
    restarts,
)
from jaxbandits.protocols import Agent, Key, Obs, Spec, Transition
from jaxbandits.selectors import Greedy, normalised


class ModelState(NamedTuple):
    """`q` is the latest plan, over `(state, action)`. With a horizon, the stage comes first."""

    spec: TabularSpec
    steps: Array
    stage: Array
    seen: Experience
    starts: Array | None  # how often each state began an episode, where endings lead to one
    q: Array
    convergence: Convergence
    planned_visits: Array
    stale: Array

    def total_reward(self, discount: Scalar | None) -> Objective:
        return task.total_reward(self.spec, discount, self.q)

    def reward_per_step(self, tolerance: Scalar, discount: Scalar = 1.0) -> Objective:
        """With a horizon, the best reward per step is the best total of an episode."""
        spec = self.spec
        if spec.horizon is not None:
            return self.total_reward(None)
        restart = None
        if self.starts is not None:
            restart = normalised(jnp.where(self.starts.any(), self.starts, 1))
        return AverageReward(
            spec.states, spec.terminal, discount, tolerance, self.q, restart=restart
        )


class Planner(eqx.Module):
    """Turns experience into action values."""

    @abc.abstractmethod
    def __call__(self, key: Key, state: ModelState) -> Solution: ...

    @property
    def needs_variance(self) -> bool:
        return False

    @property
    def dense_up_to(self) -> int:
        """The most states for which it wants a count for every next state."""
        return 0

    def check_suits(self, spec: TabularSpec) -> None:
        """Raises ValueError if the planner has no meaning in this environment."""


class Trigger(eqx.Module):
    """Says when a plan has gone stale."""

    @abc.abstractmethod
    def __call__(self, spec: TabularSpec, visits: Array, planned: Array, ended: Array) -> Array:
        """`visits` are those of the pair just tried, and `planned` what they were at the plan."""

    def check_suits(self, spec: TabularSpec) -> None:
        """Raises ValueError if the trigger would never fire in this environment."""

    def goes_by_episode(self, spec: TabularSpec) -> bool:
        """Whether it fires just when an episode ends."""
        return False


class Doubling(Trigger):
    def __call__(self, spec: TabularSpec, visits: Array, planned: Array, ended: Array) -> Array:
        return visits - planned >= planned


class EachEpisode(Trigger):
    def __call__(self, spec: TabularSpec, visits: Array, planned: Array, ended: Array) -> Array:
        return ended

    def check_suits(self, spec: TabularSpec) -> None:
        if spec.horizon is None and not spec.terminal:
            raise ValueError(
                "this environment has no episodes to resample between; "
                'give it a horizon, or pass resample="doubling"'
            )

    def goes_by_episode(self, spec: TabularSpec) -> bool:
        return True


class EpisodeOrDoubling(Trigger):
    """Each episode if there is a horizon, and otherwise when a count doubles."""

    def __call__(self, spec: TabularSpec, visits: Array, planned: Array, ended: Array) -> Array:
        return (EachEpisode() if spec.horizon else Doubling())(spec, visits, planned, ended)

    def goes_by_episode(self, spec: TabularSpec) -> bool:
        return spec.horizon is not None


class ModelBasedAgent(Agent):
    planner: Planner
    trigger: Trigger
    in_step: bool = eqx.field(static=True, default=False, kw_only=True, repr=False)

    def prepared(self, spec: Spec, steps: int) -> "ModelBasedAgent":
        spec = task.tabular_spec(spec)
        in_step = self.trigger.goes_by_episode(spec) and not spec.terminal
        return dataclasses.replace(self, in_step=in_step)

    @property
    def plans_on_schedule(self) -> bool:
        return self.in_step

    def init(self, key: Key, spec: Spec) -> ModelState:
        spec = task.tabular_spec(spec)
        self.planner.check_suits(spec)
        self.trigger.check_suits(spec)
        seen = Experience.empty(spec, self.planner.needs_variance, self.planner.dense_up_to)
        restarting = spec.terminal and spec.horizon is None and restarts(spec.mean_range[1])
        return ModelState(
            spec=spec,
            steps=jnp.int32(0),
            stage=jnp.int32(0),
            seen=seen,
            starts=jnp.zeros(spec.states, jnp.int32) if restarting else None,
            q=jnp.zeros(task.table_shape(spec)),
            convergence=Convergence(jnp.array(True)),
            planned_visits=seen.visits,
            stale=jnp.array(True),
        )

    def act(self, key: Key, state: ModelState, obs: Obs) -> tuple[ModelState, Array]:
        return state, Greedy().select(key, _scores(state, obs), state.steps)

    def probabilities(self, state: ModelState, obs: Obs) -> Array:
        return Greedy().probabilities(_scores(state, obs), state.steps)

    def update(self, key: Key, state: ModelState, transition: Transition) -> ModelState:
        pair, stage = (transition.obs, transition.action), task.next_stage(state.stage, transition)
        visits, starts = state.seen.visits[pair] + 1, state.starts
        if starts is not None:
            starts = starts.at[transition.obs].add(jnp.int32(state.stage == 0))
        fired = self.trigger(state.spec, visits, state.planned_visits[pair], stage == 0)
        return state._replace(
            steps=state.steps + 1,
            stage=stage,
            seen=state.seen.add(state.spec, transition),
            starts=starts,
            stale=state.stale | fired,
        )

    def wants_plan(self, state: ModelState) -> Array:
        return state.stale

    def plan(self, key: Key, state: ModelState) -> ModelState:
        solution = self.planner(key, state)
        return state._replace(
            q=solution.q,
            convergence=Convergence(state.convergence.reached & solution.convergence.reached),
            planned_visits=state.seen.visits,
            stale=jnp.array(False),
        )


def _scores(state: ModelState, obs: Array) -> Array:
    return state.q[state.stage, obs] if state.spec.horizon else state.q[obs]
