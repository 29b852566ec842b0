"""Agents that plan over what they will come to know."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits import checks
from jaxbandits.agents.bandit.agent import BanditAgent
from jaxbandits.agents.bandit.bayesian import PosteriorScore, checked_prior
from jaxbandits.agents.bandit.optimistic import play_highest
from jaxbandits.checks import NON_NEGATIVE, WHOLE, Scalar
from jaxbandits.estimates import Estimates
from jaxbandits.planning import bayes_adaptive, forward
from jaxbandits.planning.gittins import check_belief, checked_discount, tables
from jaxbandits.posteriors import Beta, Normal
from jaxbandits.protocols import Key, Spec


class Plan(PosteriorScore):
    """A score that counts on every future reward being like the past ones."""

    def check_suits(self, spec: Spec) -> None:
        super().check_suits(spec)
        if isinstance(self.prior, Beta) and not spec.binary_rewards:
            raise ValueError(
                "a plan under a Beta prior needs rewards of 0 or 1; use Bernoulli arms, "
                "or declare binary_rewards=True in your environment's spec"
            )


class TablePlan(Plan):
    @property
    def needs_whole_history(self) -> bool:
        return True


class ExactPlan(TablePlan):
    prior: Beta
    horizon: int = eqx.field(static=True)
    table: Array | None = None  # built by `prepared`, once the number of arms is known

    @property
    def counts_from_start(self) -> bool:
        return True

    def prepared(self, spec: Spec) -> "ExactPlan":
        return ExactPlan(self.prior, self.horizon, self._table(spec.actions))

    def _table(self, arms: int) -> Array:
        return _device_table(bayes_adaptive.prior_counts(self.prior, arms), self.horizon)

    def __call__(self, key: Key, arms: Estimates, t: Array) -> Array:
        table = self._table(len(arms.pulls)) if self.table is None else self.table
        wins, pulls = arms.total.astype(jnp.int32), arms.pulls.astype(jnp.int32)
        word = table[bayes_adaptive.state_number(wins, pulls - wins, self.horizon)]
        optimal = (word.astype(jnp.uint32) >> jnp.arange(len(pulls), dtype=jnp.uint32)) & 1 == 1
        return jnp.where(optimal & (pulls.sum() < self.horizon), 2, self.means(arms))


@functools.lru_cache(maxsize=2)
def _device_table(counts: bayes_adaptive.Counts, horizon: int) -> Array:
    """Kept on the device, since to copy the table there takes longer than most studies do."""
    with jax.ensure_compile_time_eval():
        return jnp.asarray(bayes_adaptive.optimal_arms(counts, horizon))


def bayes_optimal(*, horizon: int, prior: Beta | None = None) -> BanditAgent:
    """Plays the policy with the most expected successes in `horizon` pulls, then greedily.

    It is exact, by dynamic programming over all counts of wins and losses (Bellman, 1956), and
    splits ties evenly. `jb.planning.bayes_optimal_value` gives its value, and the limits of size.
    """
    return play_highest(ExactPlan(_beta_prior(prior), checks.count("horizon", horizon)))


class GittinsIndex(TablePlan):
    indices: tables.Indices = eqx.field(repr=False)
    discount: Scalar | None
    horizon: Scalar | None

    @property
    def counts_from_start(self) -> bool:
        return self.horizon is not None

    def __call__(self, key: Key, arms: Estimates, t: Array) -> Array:
        wins, pulls = arms.total.astype(jnp.int32), arms.pulls.astype(jnp.int32)
        return self.indices(self.prior.condition(arms), wins, pulls, t)


def gittins(
    *, discount: float | None = None, horizon: int | None = None, prior: Beta | Normal | None = None
) -> BanditAgent:
    """Plays the highest Gittins index, which is optimal for discounted rewards (Gittins, 1979).

    Give a `discount`, with a Beta or Normal prior. Or give a `horizon` of at most 2,000, with a
    Beta prior, for the undiscounted index over the steps that remain (Niño-Mora, 2011).
    """
    if (discount is None) == (horizon is None):
        raise ValueError("give gittins either a discount, such as 0.99, or a horizon")
    belief = checked_prior(prior)
    check_belief("prior", belief)
    indices: tables.Indices
    if discount is None:
        steps = checks.count("horizon", horizon, maximum=tables.LONGEST_HORIZON)
        indices = tables.FiniteHorizonIndices.build(_beta_prior(prior), steps)
        return play_highest(GittinsIndex(belief, indices, None, float(steps)))
    discount = checked_discount(discount)
    if isinstance(belief, Beta):
        indices = tables.BetaIndices.build(belief, discount)
    else:
        indices = tables.NormalIndices.build(discount)
    return play_highest(GittinsIndex(belief, indices, discount, None))


class SearchValues(Plan):
    prior: Beta
    horizon: Scalar
    c: Scalar
    simulations: int = eqx.field(static=True)
    depth: int = eqx.field(static=True)

    def __call__(self, key: Key, arms: Estimates, t: Array) -> Array:
        return forward.search_values(
            key,
            self.prior.condition(arms),
            horizon=jnp.maximum(self.horizon - t + 1, 1),
            simulations=self.simulations,
            depth=self.depth,
            c=self.c,
        )


def bayes_search(
    *,
    horizon: Scalar,
    simulations: int = 256,
    depth: int = 8,
    c: Scalar = 0.03,
    prior: Beta | None = None,
) -> BanditAgent:
    """Plays the best first move of a tree search over future rewards, for any number of arms.

    Each step runs `simulations` of `depth` pulls; the rest of the `horizon` is valued at the best
    posterior mean. The search's UCB weight is `c` times the steps that remain. With enough of
    both it is `bayes_optimal` (Guez, Silver and Dayan, 2012).
    """
    return play_highest(
        SearchValues(
            _beta_prior(prior),
            checks.number("horizon", horizon, WHOLE),
            checks.number("c", c, NON_NEGATIVE),
            checks.count("simulations", simulations),
            checks.count("depth", depth),
        )
    )


class KnowledgeGradient(Plan):
    prior: Beta | Normal
    horizon: Scalar

    @property
    def needs_whole_history(self) -> bool:
        return True

    def __call__(self, key: Key, arms: Estimates, t: Array) -> Array:
        belief = self.prior.condition(arms)
        return self.means(arms) + jnp.maximum(self.horizon - t, 0) * forward.expected_gain(belief)


def knowledge_gradient(*, horizon: Scalar, prior: Beta | Normal | None = None) -> BanditAgent:
    """Plays the highest `mean + (horizon - t) * gain` (Ryzhov, Powell and Frazier, 2012).

    The gain is what one more pull is expected to add to the best posterior mean. The prior is a
    Beta or a Normal.
    """
    belief = checked_prior(prior)
    if not isinstance(belief, Beta | Normal):
        raise TypeError(
            f"prior must be a Beta or Normal for the knowledge gradient, got {belief!r}"
        )
    return play_highest(KnowledgeGradient(belief, checks.number("horizon", horizon, WHOLE)))


def _beta_prior(prior: object) -> Beta:
    if not isinstance(prior, Beta | None):
        raise TypeError(f"prior must be a jb.posteriors.Beta for this agent, got {prior!r}")
    return prior or Beta()
