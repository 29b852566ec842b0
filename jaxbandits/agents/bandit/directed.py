"""Agents that choose a distribution over arms from their beliefs about which one is best."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits import checks
from jaxbandits.agents.bandit.agent import BanditState, EstimatingAgent
from jaxbandits.agents.bandit.bayesian import checked_prior
from jaxbandits.checks import PROBABILITY, Scalar
from jaxbandits.estimates import SampleAverages
from jaxbandits.numerics import samplers
from jaxbandits.numerics.divergences import bernoulli_kl
from jaxbandits.posteriors import Beta, Normal, Posterior, best_arm
from jaxbandits.protocols import Key, Obs, Spec, unmask
from jaxbandits.selectors import Mask, any_leader, leaders, normalised, only

_POINTS = 64  # of quadrature, on every step
_HALVINGS = 16  # of the gap between an arm and its leader
_MOST_ARMS = 300  # for IDS, which holds several arrays over all pairs of arms


class PosteriorPolicy(EstimatingAgent):
    prior: Posterior

    @abc.abstractmethod
    def policy(self, belief: Posterior, available: Mask) -> Array: ...

    def init(self, key: Key, spec: Spec) -> BanditState:
        self.prior.check_suits(spec)
        return BanditState(jnp.int32(0), self.statistics.init(spec, self.prior.needs_variance))

    def posterior(self, state: BanditState) -> Posterior:
        return self.prior.condition(self.estimates(state)).per_arm()

    def choose(self, key: Key, state: BanditState, available: Mask) -> Array:
        return samplers.choose(key, self.policy(self.posterior(state), available))

    def probabilities(self, state: BanditState, obs: Obs) -> Array:
        return self.policy(self.posterior(state), unmask(obs)[1])

    def recommend(self, key: Key, state: BanditState) -> Array:
        return any_leader(key, self.posterior(state).moments()[0])


class _Sums(NamedTuple):
    """Integrals over the candidates for the best mean."""

    best: Array  # the chance that each arm is best
    surplus: Array  # an arm's expected excess over its mean, from the candidates so far
    own: Array  # the same, where that arm is best
    others: Array  # and in row i, where it is below a best arm i


class InformationDirected(PosteriorPolicy):
    variance: bool = eqx.field(static=True)

    def init(self, key: Key, spec: Spec) -> BanditState:
        checks.count("the number of arms, for ids,", spec.actions, maximum=_MOST_ARMS)
        return super().init(key, spec)

    def policy(self, belief: Posterior, available: Mask) -> Array:
        regret, information = self.regret_and_information(belief, available)
        # The best mixture has two arms. Over all pairs, `share` goes to the row's arm.
        row_regret, row_information = regret[:, None], information[:, None]
        share = regret / (row_regret - regret) - 2 * information / (row_information - information)
        share = jnp.where(
            (row_regret > regret) & (row_information > information), jnp.clip(share, 0, 1), 0
        )
        mixed_regret = regret + share * (row_regret - regret)
        mixed_information = information + share * (row_information - information)
        ratio = jnp.where(mixed_regret > 0, mixed_regret**2 / mixed_information, 0)
        available = jnp.broadcast_to(available, regret.shape)
        both = available[:, None] & available
        chosen = leaders(-ratio.ravel(), both.ravel()).reshape(ratio.shape)
        policy = jnp.where(chosen, share, 0).sum(axis=1) + jnp.where(chosen, 1 - share, 0).sum(
            axis=0
        )
        # Arms with the same belief share their probability, which rounding would hand to one.
        traits = [x[:, None] == x for x in (*jax.tree.leaves(belief), available)]
        alike = jax.tree.reduce(jnp.logical_and, traits).astype(float)
        return normalised((alike * policy).sum(axis=1) / alike.sum(axis=1))

    def regret_and_information(
        self, belief: Posterior, available: Mask = True
    ) -> tuple[Array, Array]:
        """Each arm's expected regret, and what its reward would tell about which arm is best."""
        mean = belief.moments()[0]

        def add(sums: _Sums, at: best_arm.Candidate) -> _Sums:
            surplus = at.mean - mean
            shortfall = -(sums.surplus + at.mass * surplus / 2) / at.below
            return _Sums(
                sums.best + at.winning,
                sums.surplus + at.mass * surplus,
                sums.own + at.winning * surplus,
                sums.others + at.winning[:, None] * shortfall,
            )

        zeros, diagonal = jnp.zeros_like(mean), jnp.eye(len(mean), dtype=bool)
        start = _Sums(zeros, zeros, zeros, jnp.zeros(diagonal.shape))
        best, _, own, others = best_arm.integrate(add, start, belief, available, _POINTS)
        # Entry (i, j): by how much arm j's mean rises if arm i is best, times the chance of that.
        rise = jnp.where(diagonal, own, others)
        # Columns sum to 0. That gives the likeliest row, which quadrature would leave noisy.
        likeliest = (jnp.arange(len(mean)) == best.argmax())[:, None]
        rise = jnp.where(likeliest, -jnp.where(likeliest, 0, rise).sum(axis=0), rise)

        chance = best[:, None]
        own = jnp.where(diagonal, rise, 0).sum(axis=1, keepdims=True)
        regret = (chance * (mean[:, None] - mean) + own - rise).sum(axis=0)
        shift = rise / jnp.maximum(chance, 1e-30)
        lesson = shift**2 if self.variance else bernoulli_kl(jnp.clip(mean + shift, 0, 1), mean)
        return jnp.maximum(regret, 0), jnp.maximum((chance * lesson).sum(axis=0), 0)


def ids(*, variance: bool = False, prior: Beta | Normal | None = None) -> InformationDirected:
    """Plays the mixture with the least `expected regret**2 / information`.

    The information is the mutual information between the reward and the best arm. With
    `variance=True` it is the variance of the arm's expected reward given the best arm, which a
    Normal prior needs. The time for a step grows with the square of the arms, at most 300.
    From Russo and Van Roy (2014).
    """
    belief, variance = checked_prior(prior), checks.flag("variance", variance)
    if not isinstance(belief, Beta) and not (isinstance(belief, Normal) and variance):
        raise ValueError(f"prior must be a Beta, or a Normal with variance=True, got {belief!r}")
    return InformationDirected(SampleAverages(), belief, variance)


class TopTwo(PosteriorPolicy):
    beta: Scalar

    def policy(self, belief: Posterior, available: Mask) -> Array:
        best = best_arm.probability_best(belief, available, points=_POINTS)
        leader = best.argmax()
        rivals = (jnp.arange(len(best)) != leader) & available
        others = jnp.where(rivals, best, 0)
        # The leader's challenger. Where quadrature no longer sees one, the far tails decide.
        remote = jax.nn.softmax(only(rivals, _log_chance_of_passing(belief, leader), -jnp.inf))
        challenger = jnp.where(others.sum() > 1e-4, normalised(others), remote)
        odds = others / (1 - others)
        second = best[leader] * challenger + best * (odds.sum() - odds)
        return jnp.where(rivals.any(), self.beta * best + (1 - self.beta) * second, best)


def _log_chance_of_passing(belief: Posterior, leader: Array) -> Array:
    """Laplace's approximation to the log probability that each arm is above a far-off leader."""
    ahead = jax.tree.map(lambda x: jnp.full_like(x, x[leader]), belief)
    mode = belief.latent_extent().mode

    # Both densities are log-concave, so bisection finds the likeliest place to meet.
    def narrow(halvings: Array, x: Array) -> Array:
        rising = belief.latent_log_slope(x) + ahead.latent_log_slope(x) > 0
        return x + jnp.where(rising, 0.25, -0.25) * 0.5**halvings * jnp.abs(mode[leader] - mode)

    meeting = jax.lax.fori_loop(0, _HALVINGS, narrow, (mode + mode[leader]) / 2)
    # Stacked, the four densities are compiled as one.
    both = jax.tree.map(lambda *pair: jnp.stack(pair), belief, ahead)
    places = jnp.stack(jnp.broadcast_arrays(both.latent_extent().mode, meeting))
    apart, together = both.latent_log_density(places)
    cost = jnp.maximum((apart - together).sum(axis=0), 0.5)
    return -cost - 0.5 * jnp.log(cost)


def top_two_thompson(*, beta: Scalar = 0.5, prior: Posterior | None = None) -> TopTwo:
    """Plays Thompson's choice with probability `beta`, else its choice among the other arms.

    It is made to find the best arm, not to earn (Russo, 2016).
    """
    return TopTwo(SampleAverages(), checked_prior(prior), checks.number("beta", beta, PROBABILITY))
