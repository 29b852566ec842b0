"""Agents that learn action values straight from each step.

`N(s, a)` counts the visits of a state and action, and `N(s)` those of the state.
"""

from typing import Literal, NamedTuple, cast

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits import checks
from jaxbandits.agents.mdp import task
from jaxbandits.checks import FRACTION, NON_NEGATIVE, PROBABILITY, Scalar
from jaxbandits.planning.mdp.model import TabularSpec
from jaxbandits.planning.mdp.solvers import DISCOUNT
from jaxbandits.protocols import Agent, Key, Obs, Spec, Transition, unmask
from jaxbandits.schedules import ScalarOrSchedule, Schedule, as_schedule
from jaxbandits.selectors import EpsilonGreedy, Greedy, Selector, Softmax, highest

InitialValue = Scalar | Literal["optimistic"]

_UNDECIDED = -1


class ValueState(NamedTuple):
    spec: TabularSpec
    steps: Array
    q: Array
    visits: Array | None  # kept only where a bonus or the step size needs them
    next_action: Array | None  # SARSA decides it early, to learn from it


class TemporalDifference(Agent):
    """One table for all stages. A time limit is no ending, so it bootstraps through one."""

    selector: Selector
    step_size: Scalar | None
    discount: Scalar
    initial_value: Scalar | None  # None is optimistic
    r_max: Scalar | None
    c: Scalar | None = None
    on_policy: bool = eqx.field(static=True, default=False)

    def init(self, key: Key, spec: Spec) -> ValueState:
        spec, value = task.tabular_spec(spec, masks=True), self.initial_value
        if value is None:
            task.require_top_reward(spec, self.r_max)
            value = task.reward_scale(spec, self.r_max).top / (1 - self.discount)
        pairs, counting = (spec.states, spec.actions), self.c is not None or self.step_size is None
        return ValueState(
            spec=spec,
            steps=jnp.int32(0),
            q=jnp.full(pairs, value, float),
            visits=jnp.zeros(pairs, jnp.int32) if counting else None,
            next_action=jnp.int32(_UNDECIDED) if self.on_policy else None,
        )

    def scores(self, state: ValueState, obs: Array) -> Array:
        """What the selector is given in the state `obs`."""
        if self.c is None or state.visits is None:
            return state.q[obs]
        visits = state.visits[obs].astype(float)
        weight = self.c * task.reward_scale(state.spec, self.r_max).span
        bonus = weight * jnp.sqrt(jnp.log(visits.sum())) * lax.rsqrt(visits)
        return jnp.where(visits > 0, state.q[obs] + bonus, jnp.inf)

    def act(self, key: Key, state: ValueState, obs: Obs) -> tuple[ValueState, Array]:
        action = self._select(key, state, obs)
        if state.next_action is not None:
            action = jnp.where(state.next_action == _UNDECIDED, action, state.next_action)
        return state._replace(steps=state.steps + 1), action

    def probabilities(self, state: ValueState, obs: Obs) -> Array:
        (index, available), decided = unmask(obs), state.next_action
        free = self.selector.probabilities(self.scores(state, index), _now(state), available)
        if decided is None:
            return free
        return jnp.where(decided == _UNDECIDED, free, jnp.arange(len(free)) == decided)

    def update(self, key: Key, state: ValueState, transition: Transition) -> ValueState:
        pair = unmask(transition.obs)[0], transition.action
        reached, available = unmask(transition.next_obs)
        if self.on_policy:
            action = self._select(key, state, transition.next_obs)
            ended = jnp.logical_or(transition.terminated, transition.truncated)
            state = state._replace(next_action=jnp.where(ended, _UNDECIDED, action))
            onward = state.q[reached, action]
        else:
            onward = highest(state.q[reached], available)
        target = transition.reward + self.discount * jnp.where(transition.terminated, 0, onward)

        old = state.q[pair[0]][pair[1]]  # from the row that `act` has read
        new = old + self._step_size(state, pair) * (target - old)
        visits = None if state.visits is None else state.visits.at[pair].add(1)
        return state._replace(q=state.q.at[pair].set(new, mode="promise_in_bounds"), visits=visits)

    def _step_size(self, state: ValueState, pair: tuple[Array, Array]) -> Scalar:
        if self.step_size is not None:
            return self.step_size
        return _fading_step(cast(Array, state.visits)[pair] + 1, 1 / (1 - self.discount))

    def _select(self, key: Key, state: ValueState, obs: Obs) -> Array:
        index, available = unmask(obs)
        return self.selector.select(key, self.scores(state, index), _now(state), available)


def q_learning(
    *,
    epsilon: ScalarOrSchedule | None = None,
    temperature: ScalarOrSchedule | None = None,
    selector: Selector | None = None,
    step_size: Scalar | None = 0.1,
    discount: Scalar = task.DEFAULT_DISCOUNT,
    initial_value: InitialValue = 0.0,
    r_max: Scalar | None = None,
) -> TemporalDifference:
    """Moves `Q(s, a)` by `step_size` towards `r + discount * max Q(s', .)` (Watkins, 1989).

    It is epsilon-greedy at 0.1, unless given another `epsilon`, a softmax `temperature`, or any
    `selector`. The `initial_value` "optimistic" is `r_max / (1 - discount)`. The `step_size` None
    is `(H + 1) / (H + N(s, a))`, with `H = 1 / (1 - discount)`.
    """
    selector = _selector(epsilon, temperature, selector)
    return TemporalDifference(selector, *_learning(step_size, discount, initial_value, r_max))


def sarsa(
    *,
    epsilon: ScalarOrSchedule | None = None,
    temperature: ScalarOrSchedule | None = None,
    selector: Selector | None = None,
    step_size: Scalar | None = 0.1,
    discount: Scalar = task.DEFAULT_DISCOUNT,
    initial_value: InitialValue = 0.0,
    r_max: Scalar | None = None,
) -> TemporalDifference:
    """As `q_learning`, towards `r + discount * Q(s', a')` for the action `a'` that it takes next.

    From Rummery and Niranjan (1994).
    """
    learning = _learning(step_size, discount, initial_value, r_max)
    return TemporalDifference(_selector(epsilon, temperature, selector), *learning, on_policy=True)


def optimistic_start_q_learning(
    *,
    step_size: Scalar | None = None,
    discount: Scalar = task.DEFAULT_DISCOUNT,
    r_max: Scalar | None = None,
) -> TemporalDifference:
    """Greedy `q_learning` from `Q = r_max / (1 - discount)` (Sutton and Barto, 2018, 2.6)."""
    return TemporalDifference(Greedy(), *_learning(step_size, discount, "optimistic", r_max))


def ucb_q_learning(
    *,
    c: Scalar = 1.0,
    step_size: Scalar | None = None,
    discount: Scalar = task.DEFAULT_DISCOUNT,
    initial_value: InitialValue = "optimistic",
    r_max: Scalar | None = None,
) -> TemporalDifference:
    """`q_learning` that plays the highest `Q + c * sqrt(log N(s) / N(s, a))`, untried ones first.

    This is UCB1 (Auer, Cesa-Bianchi and Fischer, 2002) in each state, with `c` in spans of the
    rewards. The bonus does not look ahead, so by default the values start optimistic.
    """
    learning = _learning(step_size, discount, initial_value, r_max)
    return TemporalDifference(Greedy(), *learning, c=checks.number("c", c, NON_NEGATIVE))


class StagedState(NamedTuple):
    """The tables go over `(state, action)`, with the stage first if there is a horizon."""

    spec: TabularSpec
    steps: Array
    stage: Array
    q: Array
    visits: Array

    def place(self, stage: Array, obs: Array) -> tuple[Array, ...]:
        return (stage, obs) if self.spec.horizon else (obs,)


class BonusInTarget(Agent):
    scale: Scalar
    delta: Scalar
    discount: Scalar | None
    r_max: Scalar | None

    def init(self, key: Key, spec: Spec) -> StagedState:
        spec = task.tabular_spec(spec, masks=True)
        task.require_top_reward(spec, self.r_max)
        shape = task.table_shape(spec)
        q = jnp.broadcast_to(self._ceiling(spec, jnp.indices(shape, sparse=True)[0]), shape)
        return StagedState(spec, jnp.int32(0), jnp.int32(0), q, jnp.zeros(shape, jnp.int32))

    def act(self, key: Key, state: StagedState, obs: Obs) -> tuple[StagedState, Array]:
        index, available = unmask(obs)
        scores = state.q[state.place(state.stage, index)]
        return state, Greedy().select(key, scores, state.steps, available)

    def probabilities(self, state: StagedState, obs: Obs) -> Array:
        index, available = unmask(obs)
        scores = state.q[state.place(state.stage, index)]
        return Greedy().probabilities(scores, state.steps, available)

    def update(self, key: Key, state: StagedState, transition: Transition) -> StagedState:
        spec, (reached, available) = state.spec, unmask(transition.next_obs)
        objective = task.total_reward(spec, self.discount)
        pair = *state.place(state.stage, unmask(transition.obs)[0]), transition.action
        visits, left = state.visits[pair] + 1, objective.remaining(state.stage)

        # After the last stage the ceiling is 0, and so is the value.
        ceiling = self._ceiling(spec, state.stage + 1)
        onward = jnp.minimum(
            highest(state.q[state.place(state.stage + 1, reached)], available), ceiling
        )
        over = transition.terminated | (state.stage + 1 == spec.horizon if spec.horizon else False)
        level = jnp.log(spec.states * spec.actions * _now(state) / self.delta)
        span = task.reward_scale(spec, self.r_max).span
        bonus = self.scale * span * jnp.sqrt(left**3 * level / visits)
        target = transition.reward + objective.discount * jnp.where(over, 0, onward) + bonus
        return state._replace(
            steps=state.steps + 1,
            stage=task.next_stage(state.stage, transition),
            q=state.q.at[pair].add(_fading_step(visits, left) * (target - state.q[pair])),
            visits=state.visits.at[pair].add(1),
        )

    def _ceiling(self, spec: TabularSpec, stage: Array) -> Array:
        left = task.total_reward(spec, self.discount).remaining(stage)
        return task.reward_scale(spec, self.r_max).top * left


def optimistic_q_learning(
    *,
    scale: Scalar = 0.001,
    delta: Scalar = 0.05,
    discount: Scalar | None = None,
    r_max: Scalar | None = None,
) -> BonusInTarget:
    """Greedy Q-learning towards `r + V(s') + scale * sqrt(H^3 log(S A t / delta) / n)`.

    `H` is the number of steps left, and each stage has its own table and visits `n`. Values start
    at `r_max * H`, which also caps `V`, and the step size is `(H + 1) / (H + n)` (Jin, Allen-Zhu,
    Bubeck and Jordan, 2018, whose `scale` is an unstated constant of order 1). With no horizon,
    `H = 1 / (1 - discount)`, and the default discount is 0.95.
    """
    return BonusInTarget(
        checks.number("scale", scale, NON_NEGATIVE),
        checks.number("delta", delta, FRACTION),
        task.checked_discount(discount),
        task.checked_r_max(r_max),
    )


def _now(state: ValueState | StagedState) -> Array:
    return state.steps.astype(float) + 1


def _fading_step(visits: Array, horizon: Scalar) -> Array:
    return (horizon + 1) / (horizon + visits)


def _selector(
    epsilon: ScalarOrSchedule | None,
    temperature: ScalarOrSchedule | None,
    selector: Selector | None,
) -> Selector:
    if sum(given is not None for given in (epsilon, temperature, selector)) > 1:
        raise ValueError("give only one of epsilon, temperature and selector")
    # A selector may have been given a plain number, where it needs a schedule.
    if type(selector) is EpsilonGreedy and not isinstance(selector.epsilon, Schedule):
        return _selector(selector.epsilon, None, None)
    if type(selector) is Softmax and not isinstance(selector.temperature, Schedule):
        return _selector(None, selector.temperature, None)
    if temperature is not None:
        return Softmax(as_schedule("temperature", temperature, NON_NEGATIVE))
    if selector is None:
        return EpsilonGreedy(
            as_schedule("epsilon", 0.1 if epsilon is None else epsilon, PROBABILITY)
        )
    if not isinstance(selector, Selector):
        raise TypeError(f"selector must be a jaxbandits.selectors.Selector, got {selector!r}")
    return selector


def _learning(
    step_size: Scalar | None, discount: Scalar, initial_value: InitialValue, r_max: Scalar | None
) -> tuple[Scalar | None, Scalar, Scalar | None, Scalar | None]:
    if isinstance(initial_value, str):
        checks.choice("initial_value", initial_value, ["optimistic"])
    start = (
        None if isinstance(initial_value, str) else checks.number("initial_value", initial_value)
    )
    finite = start is None or step_size is None  # both divide by 1 - discount
    return (
        task.optional("step_size", step_size, FRACTION),
        checks.number("discount", discount, DISCOUNT if finite else PROBABILITY),
        start,
        task.checked_r_max(r_max),
    )
