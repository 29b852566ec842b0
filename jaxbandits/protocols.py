"""The two protocols. Both are written for one run, and the engine batches them."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
from jax import Array

from jaxbandits import checks

Key = Array
State = Any  # a pytree of arrays whose shapes and dtypes never change
Obs = Any  # likewise; None in a bandit without context


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """What an agent is told about its environment before the first step.

    Attributes:
        actions: The number of actions. An action is an integer from 0 to `actions - 1`.
        reward_range: Bounds on every reward. The engine reports a reward outside them.
        binary_rewards: Whether every reward is 0 or 1, so that sums can be kept as integers.
        integer_rewards: Whether every reward is a whole number.
        max_steps: The longest run that the environment has data for, if there is a limit.
        horizon: The loop truncates an episode after this many steps. None sets no limit.
        states: In a tabular MDP, the number of states. The observation is then a state's index.
        context: In a contextual bandit, the shape of the observation: `(features,)` for one
            context, or `(actions, features)` for a row of features per arm.
        features: In an MDP with no table, the length of the observation, a vector of floats.
        feature_scales: About how large each of those floats gets. Agents divide by it.
        masked: Whether observations come inside `Masked`, as some actions may be unavailable.
    """

    actions: int
    reward_range: tuple[float, float] = (-math.inf, math.inf)
    binary_rewards: bool = False
    integer_rewards: bool = False
    max_steps: int | None = None
    horizon: int | None = None
    states: int | None = None
    context: tuple[int, ...] | None = None
    features: int | None = None
    feature_scales: tuple[float, ...] | None = None
    masked: bool = False

    def __post_init__(self) -> None:
        low, high = (0.0, 1.0) if self.binary_rewards else map(float, self.reward_range)
        if not low <= high:
            raise ValueError(f"reward_range must be (lowest, highest), got {self.reward_range}")
        object.__setattr__(self, "reward_range", (low, high))
        object.__setattr__(self, "integer_rewards", self.integer_rewards or self.binary_rewards)
        object.__setattr__(self, "actions", checks.count("actions", self.actions))
        for name in ("max_steps", "horizon", "states", "features"):
            if (size := getattr(self, name)) is not None:
                object.__setattr__(self, name, checks.count(name, size))
        if self.feature_scales is not None:
            scales = tuple(map(float, self.feature_scales))
            if len(scales) != self.features or not all(0 < x < math.inf for x in scales):
                raise ValueError(
                    f"feature_scales must be a positive number for each of the {self.features} "
                    f"features, got {self.feature_scales}"
                )
            object.__setattr__(self, "feature_scales", scales)

    @property
    def is_mdp(self) -> bool:
        return bool(self.horizon or self.states or self.features)

    def require_rewards(self, low: float, high: float, *, who: str, fix: str) -> None:
        """Refuses an environment whose rewards can fall outside what `who` assumes."""
        if self.reward_range[0] < low or self.reward_range[1] > high:
            raise ValueError(
                f"{who} needs rewards in [{low:g}, {high:g}], but this environment's "
                f"spec.reward_range is {self.reward_range}; {fix}"
            )


class Masked(NamedTuple):
    """An observation, and which actions may be taken after it. At least one may."""

    obs: Obs
    available: Array


def unmask(obs: Obs) -> tuple[Obs, Array | bool]:
    """The observation itself, and the available actions: True where there is no mask."""
    return obs if isinstance(obs, Masked) else (obs, True)


class Outcome(NamedTuple):
    """What follows an action. `terminated` is a true end; `truncated` only cuts an episode off."""

    reward: Array
    obs: Obs = None
    terminated: Array | bool = False
    truncated: Array | bool = False


class Transition(NamedTuple):
    """One step as the agent saw it. `next_obs` is the true one, even at the end of an episode."""

    obs: Obs
    action: Array
    reward: Array
    next_obs: Obs = None
    terminated: Array | bool = False
    truncated: Array | bool = False


class Agent(eqx.Module):
    """A learning rule: an immutable pytree whose numbers are leaves and whose sizes are static."""

    @abc.abstractmethod
    def init(self, key: Key, spec: Spec) -> State:
        """Returns the state before any data. Raises ValueError if `spec` does not suit."""

    @abc.abstractmethod
    def act(self, key: Key, state: State, obs: Obs) -> tuple[State, Array]:
        """Returns the next state and an action."""

    @abc.abstractmethod
    def update(self, key: Key, state: State, transition: Transition) -> State:
        """Returns the state after learning from one transition."""

    def prepared(self, spec: Spec, steps: int) -> "Agent":
        """The agent for runs of this kind and length. The engine calls this once, on the host.

        It is the place to build a table that all runs share, or to check concrete values.
        """
        return self

    def defer(self, state: State, transition: Transition) -> Any:
        """What to give `update` for this transition if that happens later, in another state."""
        return transition

    @property
    def plans_on_schedule(self) -> bool:
        """A promise that all runs want their plans on the same steps, which saves copying."""
        return False

    def wants_plan(self, state: State) -> Array | bool:
        """Whether `plan` should be called before the next action."""
        return False

    def plan(self, key: Key, state: State) -> State:
        """Slow work that is rarely needed, such as planning or training.

        The engine spends no time on it while no run wants it.
        """
        return state

    def probabilities(self, state: State, obs: Obs) -> Array:
        """The probability that `act` takes each action, for agents that can tell."""
        raise TypeError(f"{type(self).__name__} cannot tell its action probabilities")

    def recommend(self, key: Key, state: State) -> Array:
        """The action believed best, for agents that can tell."""
        raise TypeError(f"{type(self).__name__} cannot recommend an arm")


class Environment(eqx.Module):
    """One problem: an immutable pytree whose numbers are leaves and whose sizes are static."""

    @property
    @abc.abstractmethod
    def spec(self) -> Spec:
        """Sizes, reward range and episode length."""

    @abc.abstractmethod
    def reset(self, key: Key) -> tuple[State, Obs]:
        """Starts an episode. Only the loop calls this."""

    @abc.abstractmethod
    def step(self, key: Key, state: State, action: Array) -> tuple[State, Outcome]:
        """Returns the next state and what the agent gets to see."""

    def regret(self, state: State, action: Array) -> Array:
        """The optimality gap of taking `action` in `state`. The agent never sees it.

        Leave this out where no optimal value is known. Results then hold no regret.
        """
        raise TypeError(f"{type(self).__name__} has no known optimal value, and so no regret")

    @property
    def has_regret(self) -> bool:
        return type(self).regret is not Environment.regret

    def facts(self) -> dict[str, Array]:
        """Constant numbers, one for each action, that results keep beside the pulls."""
        return {}

    def metrics(self, state: State) -> dict[str, Array]:
        """Further numbers that results keep at each recorded step."""
        return {}

    def regrets(self, state: State) -> Array:
        """The regret of every action."""
        return jax.vmap(self.regret, (None, 0))(state, jax.numpy.arange(self.spec.actions))


class Family(eqx.Module):
    """A distribution over problems: `draw(key, **parameters)` returns one, with a fixed spec."""

    draw: Callable[..., Environment] = eqx.field(static=True)
    parameters: dict[str, Any]

    def __call__(self, key: Key) -> Environment:
        problem = self.draw(key, **self.parameters)
        if not isinstance(problem, Environment):
            raise TypeError(
                f"a family's function must return an environment, such as "
                f"jb.envs.bernoulli(means), but it returned {type(problem).__name__}"
            )
        return problem
