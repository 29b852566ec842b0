"""Agents that run a tree search before every step, in a model and with a key of their own."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits import checks
from jaxbandits.agents.mdp import task
from jaxbandits.agents.mdp.bayesian import BayesianPlanner
from jaxbandits.agents.mdp.beliefs import Belief, Prior
from jaxbandits.agents.mdp.model_based import EpisodeOrDoubling, ModelBasedAgent, ModelState
from jaxbandits.checks import NON_NEGATIVE, Scalar
from jaxbandits.planning.mdp.model import TabularSpec, Transitions
from jaxbandits.planning.mdp.objectives import Objective, Solution
from jaxbandits.planning.search import Simulator, Step, search
from jaxbandits.posteriors import Posterior
from jaxbandits.protocols import Agent, Family, Key, Obs, Spec, Transition
from jaxbandits.selectors import Greedy


class World(NamedTuple):
    rows: Transitions
    state: Array
    stage: Array


class TabularSimulator(Simulator):
    spec: TabularSpec
    state: Array
    stage: Array

    def move(self, chance: Array, world: World, action: Array) -> tuple[World, Array, Array | bool]:
        """The next world, the number of the outcome, and whether the episode is over."""
        outcome, reached = world.rows.draw(chance, world.state, action)
        late = world.stage + 1 >= self.spec.horizon if self.spec.horizon else False
        return World(world.rows, reached, world.stage + 1), outcome, self.spec.ends(reached) | late


class Budget(eqx.Module):
    simulations: int = eqx.field(static=True)
    depth: int = eqx.field(static=True)
    c: Scalar

    def __init__(self, simulations: int, depth: int, c: Scalar) -> None:
        self.simulations = checks.count("simulations", simulations)
        self.depth = checks.count("depth", depth)
        self.c = checks.number("c", c, NON_NEGATIVE)

    def choose(self, key: Key, simulator: TabularSimulator, discount: Scalar) -> Array:
        search_key, tie_key = jax.random.split(key)
        root = search(
            search_key,
            simulator,
            simulations=self.simulations,
            depth=min(self.depth, simulator.spec.horizon or self.depth),
            c=self.c * task.reward_scale(simulator.spec).span,
            discount=discount,
        )
        return Greedy().select(tie_key, root.values, simulator.stage)


class KnownModel(TabularSimulator):
    rows: Transitions
    rewards: Array

    @property
    def sizes(self) -> tuple[int, int]:
        return self.spec.actions, self.rows.probabilities.shape[-1]

    def begin(self, key: Key) -> World:
        return World(self.rows, self.state, self.stage)

    def step(self, chance: Array, world: World, action: Array) -> Step:
        after, outcome, done = self.move(chance, world, action)
        return Step(after, outcome, self.rewards[world.state, action], done)


class SearchState(NamedTuple):
    spec: TabularSpec
    stage: Array


class TreeSearch(Agent):
    model: TabularSpec
    rows: Transitions
    rewards: Array
    budget: Budget
    discount: Scalar | None

    def init(self, key: Key, spec: Spec) -> SearchState:
        task.tabular_spec(spec)
        given, met = ((x.states, x.actions) for x in (self.model, spec))
        if given != met:
            raise ValueError(
                f"uct was given a model whose (states, actions) are {given}, but the "
                f"environment's are {met}; pass the environment itself, or a model of it"
            )
        return SearchState(dataclasses.replace(self.model, horizon=spec.horizon), jnp.int32(0))

    def act(self, key: Key, state: SearchState, obs: Obs) -> tuple[SearchState, Array]:
        simulator = KnownModel(state.spec, obs, state.stage, self.rows, self.rewards)
        discount = task.total_reward(state.spec, self.discount).discount
        return state, self.budget.choose(key, simulator, discount)

    def update(self, key: Key, state: SearchState, transition: Transition) -> SearchState:
        return state._replace(stage=task.next_stage(state.stage, transition))


def uct(
    env: Any,
    *,
    simulations: int = 256,
    depth: int = 20,
    c: Scalar = 1.0,
    discount: Scalar | None = None,
) -> TreeSearch:
    """Searches the tables of the MDP `env`, and learns nothing (Kocsis and Szepesvári, 2006).

    Simulations of up to `depth` steps choose by `Q + c * sqrt(log N / n)` in the tree, with `c` in
    spans of the rewards, and at random beyond it. The action with the best mean return is played.
    """
    if not isinstance(getattr(env, "dynamics", None), Transitions):
        hint = "; draw one from the family, with env(key)" if isinstance(env, Family) else ""
        raise TypeError(
            f"env must be one tabular MDP, such as jb.envs.river_swim(), "
            f"got {type(env).__name__}{hint}"
        )
    budget = Budget(simulations, depth, c)
    return TreeSearch(env.spec, env.dynamics, env.rewards, budget, task.checked_discount(discount))


class RootSampling(TabularSimulator):
    """Draws the transitions once per simulation, which is as if the belief were updated within it.

    A step pays its advantage over the guide's values, `r + discount * E V(s') - V(s)`. These add
    up to the return less a constant, without the noise of the moves and with `V` after the last.
    """

    belief: Belief
    objective: Objective
    guide: Array

    @property
    def sizes(self) -> tuple[int, int]:
        return self.spec.actions, self.spec.states

    def begin(self, key: Key) -> World:
        return World(self.belief.sample(key)[0].listed(), self.state, self.stage)

    def step(self, chance: Array, world: World, action: Array) -> Step:
        pair, values = (world.state, action), self.guide.max(axis=-1)
        row = jax.tree.map(lambda table: table[pair], world.rows)
        onward = self.objective.discount * row.expect(self.objective.after(values, world.stage))
        advantage = self.belief.mean()[1][pair] + onward - self.preferences(world).max()
        after, _, done = self.move(chance, world, action)
        return Step(after, after.state, advantage, done)

    def preferences(self, world: World) -> Array:
        return self.objective.at(self.guide, world.stage)[world.state]


class Guide(BayesianPlanner):
    def __call__(self, key: Key, state: ModelState) -> Solution:
        objective = state.total_reward(self.discount)
        return objective.solve(objective.bellman(*self.belief(state).mean()))


class BayesAdaptiveSearch(ModelBasedAgent):
    planner: Guide
    budget: Budget

    def act(self, key: Key, state: ModelState, obs: Obs) -> tuple[ModelState, Array]:
        objective = task.total_reward(state.spec, self.planner.discount)
        belief = self.planner.belief(state)
        simulator = RootSampling(state.spec, obs, state.stage, belief, objective, state.q)
        return state, self.budget.choose(key, simulator, objective.discount)

    def probabilities(self, state: ModelState, obs: Obs) -> Array:
        return Agent.probabilities(self, state, obs)


def bamcp(
    *,
    simulations: int = 64,
    depth: int = 6,
    c: Scalar = 0.1,
    concentration: Scalar | None = None,
    reward_prior: Posterior | None = None,
    discount: Scalar | None = None,
) -> BayesAdaptiveSearch:
    """Bayes-adaptive Monte Carlo planning (Guez, Silver and Dayan, 2012), with `psrl`'s priors.

    It is `uct` over histories of states, each simulation in transitions drawn from the posterior,
    so it values what a move would teach. Rewards count at their posterior means. Beyond the tree
    it follows the best policy of the mean MDP, and beyond `depth` it takes that policy's values.
    """
    guide = Guide(Prior(concentration, reward_prior), task.checked_discount(discount))
    return BayesAdaptiveSearch(guide, EpisodeOrDoubling(), Budget(simulations, depth, c))
