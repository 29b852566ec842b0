"""What an MDP agent makes of its `Spec`: the sizes, the scale of rewards, and the time left."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits import checks
from jaxbandits.checks import FRACTION, POSITIVE, Domain, Scalar
from jaxbandits.planning.mdp.model import TabularSpec
from jaxbandits.planning.mdp.objectives import Discounted, FiniteHorizon, Objective
from jaxbandits.planning.mdp.solvers import DISCOUNT
from jaxbandits.protocols import Spec, Transition

DEFAULT_DISCOUNT = 0.95
TOLERANCE = 1e-3  # of an agent's values, as a share of the span of the rewards


class RewardScale(NamedTuple):
    """The most that a step can pay on average, and how far below that the least is."""

    top: Scalar
    span: Scalar


def tabular_spec(spec: Spec, *, masks: bool = False) -> TabularSpec:
    """`spec` as a tabular one. An MDP of the user's own gains a last state for its endings."""
    if spec.states is None:
        raise ValueError(
            "this agent needs a tabular MDP, whose spec gives the number of states; "
            "use an environment such as jb.envs.river_swim(), or an agent for bandits"
        )
    if spec.masked and not masks:
        raise ValueError(
            "this agent plans with every action, so it cannot follow a mask; "
            "use a model-free one such as jb.agents.q_learning()"
        )
    if isinstance(spec, TabularSpec):
        return spec
    fields: dict[str, Any] = dataclasses.asdict(spec) | {"states": spec.states + 1}
    return TabularSpec(
        **fields,
        mean_range=spec.reward_range,
        branching=spec.states + 1,
        terminal=(spec.states,),
    )


def reward_scale(spec: TabularSpec, r_max: Scalar | None = None) -> RewardScale:
    """Where `spec` gives no bound, rewards are taken to lie in [0, 1]."""
    low, high = spec.mean_range
    if spec.terminal:  # after which every step pays 0
        low, high = min(low, 0), max(high, 0)
    top = r_max if r_max is not None else high if math.isfinite(high) else 1.0
    span = top - (low if math.isfinite(low) else 0)
    return RewardScale(top, jnp.where(span > 0, span, 1.0))


def require_top_reward(spec: TabularSpec, r_max: Scalar | None) -> None:
    if r_max is None and not math.isfinite(spec.mean_range[1]):
        raise ValueError(
            "an optimistic agent must know the highest mean reward, and this environment gives "
            "no bound; pass r_max to the agent, or mean_range to jb.envs.tabular"
        )


def total_reward(
    spec: TabularSpec, discount: Scalar | None, earlier: Array | None = None
) -> Objective:
    """The total of an episode or, with no horizon, the discounted total."""
    if spec.horizon is not None:
        discount = 1.0 if discount is None else discount
        return FiniteHorizon(spec.states, spec.terminal, discount, spec.horizon, earlier)
    discount = DEFAULT_DISCOUNT if discount is None else DISCOUNT.or_nan(discount)
    tolerance = TOLERANCE * reward_scale(spec).span
    return Discounted(spec.states, spec.terminal, discount, tolerance, earlier)


def table_shape(spec: TabularSpec) -> tuple[int, ...]:
    """The shape of action values that go by stage if there is a horizon."""
    return (*([spec.horizon] if spec.horizon else []), spec.states, spec.actions)


def next_stage(stage: Array, transition: Transition) -> Array:
    return jnp.where(jnp.logical_or(transition.terminated, transition.truncated), 0, stage + 1)


def optional(name: str, value: Scalar | None, domain: Domain = POSITIVE) -> Scalar | None:
    return None if value is None else checks.number(name, value, domain)


def checked_discount(discount: Scalar | None) -> Scalar | None:
    return optional("discount", discount, FRACTION)


def checked_r_max(r_max: Scalar | None) -> Scalar | None:
    return optional("r_max", r_max, checks.FINITE)
