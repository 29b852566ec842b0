import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from support import draws, simulate

import jaxbandits as jb
from jaxbandits.estimates import Estimates
from jaxbandits.posteriors import Beta, Dirichlet, Gamma, Normal, NormalGamma

pytestmark = pytest.mark.usefixtures("quick_compile")

PRIORS = [
    (Beta(2, 0.5), stats.beta(2, 0.5)),
    (Normal(1, 3, 0.5), stats.norm(1, 3)),
    (NormalGamma(1, 4, 3, 5), stats.t(6, 1, np.sqrt(5 / 12))),
    (Gamma(0.7, 2), stats.gamma(0.7, scale=0.5)),
    (Gamma(4, 3, family="exponential"), stats.invgamma(4, scale=3)),
]


@pytest.mark.parametrize(("prior", "exact"), PRIORS)
def test_draws_moments_and_quantiles_have_the_documented_scale(prior, exact):
    assert stats.kstest(draws(prior.sample, 50_000), exact.cdf).pvalue > 1e-4
    np.testing.assert_allclose(prior.moments(), (exact.mean(), exact.std()), rtol=1e-6)
    assert prior.upper_quantile(0.2) == pytest.approx(exact.isf(0.2), rel=1e-4)
    x, slope = jax.jvp(prior.from_latent, (jnp.array(0.3),), (jnp.ones(()),))
    assert np.exp(prior.latent_log_density(0.3)) / slope == pytest.approx(exact.pdf(x), rel=1e-4)


@settings(max_examples=20)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_conditioning_at_once_equals_updating_in_turn(rewards):
    x = np.array(rewards)
    data = Estimates(*jnp.array([len(x), x.sum(), x.mean(), len(x) * x.var()]))
    for prior, _ in PRIORS:
        belief = prior
        for reward in rewards:
            belief = belief.update(reward)
        expected = jax.tree.leaves(prior.condition(data))
        np.testing.assert_allclose(jax.tree.leaves(belief), expected, rtol=1e-5)


def test_beta_densities_that_share_their_logarithms():
    alpha, beta = np.array([0.5, 1, 3e5, 2000, 1e6]), np.array([0.5, 1, 1e5, 700, 0.05])
    offsets = np.r_[-300, -3, -0.01, 0, 0.002, 0.1, 4, 15, 300][:, None]
    belief, x = Beta(alpha, beta), 1.1 + offsets
    logs = alpha * special.log_expit(x) + beta * special.log_expit(-x) - special.betaln(alpha, beta)
    found = jax.jit(Beta.latent_log_density_around)(belief, jnp.array(1.1), offsets)
    np.testing.assert_allclose(found, logs, rtol=1e-5, atol=2e-4)


def test_top_two_shares_its_challenge_between_sharp_rivals_of_a_vague_leader():
    belief = Beta([13, 7e6, 1e6], [5, 3e7, 3e7 / 7])  # the rivals' means are the same
    policy = jax.jit(lambda belief: jb.agents.top_two_thompson().policy(belief, True))(belief)
    np.testing.assert_allclose(policy, [0.5, 0.25, 0.25], atol=0.01)


def test_dirichlet():
    belief = Dirichlet([0.5, 1, 2]).condition(jnp.array([1, 0, 3]))
    exact = stats.dirichlet([1.5, 1, 5])
    np.testing.assert_allclose(belief.moments(), (exact.mean(), np.sqrt(exact.var())), rtol=1e-6)
    assert stats.kstest(draws(belief.sample, 20_000)[:, 0], stats.beta(1.5, 6).cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Beta(0, 1), "alpha must be positive"),
        (lambda: Beta(1, -0.5), "beta must be positive"),
        (lambda: Beta([1, 1, np.inf], 1), r"alpha\[2\]"),
        (lambda: Beta([1, 1], [1, 1, 1]), "shapes"),
        (lambda: Beta(1e-60, 1), "float32 cannot hold"),
        (lambda: Normal(0, 0, 1), "std must be positive"),
        (lambda: Normal(0, 1, -1), "noise_std must be positive"),
        (lambda: NormalGamma(rate=0), "rate must be positive"),
        (lambda: Dirichlet(1), "one number per outcome"),
    ],
)
def test_a_bad_prior_is_refused_at_construction(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_each_arm_can_have_its_own_prior():
    agent = jb.agents.thompson(prior=Beta([1, 1e4], [1e4, 1]))
    assert (simulate(agent, jb.envs.bernoulli([0.5, 0.5]), steps=9, runs=8).pulls == [0, 9]).all()
    with pytest.raises(ValueError, match="there are 3 arms"):
        simulate(agent, jb.envs.bernoulli([0.5] * 3), steps=9, runs=8)


def test_vague_priors_give_finite_regret():
    vague = NormalGamma(0, 1e-3, 1e-3, 1e-3)
    factories = jb.agents.thompson, jb.agents.bayes_ucb, jb.agents.posterior_ucb
    agents = {f.__name__: f(prior=vague) for f in factories}
    study = simulate(agents, jb.envs.gaussian([0, 5], std=0.5), steps=60, runs=64)
    assert (study.pulls.sel(action=1).mean("run") > 50).all()


def test_gamma_updates_count_events_or_time():
    assert jax.tree.leaves(Gamma(1, 2).update(5)) == [6, 3]
    assert jax.tree.leaves(Gamma(1, 2, family="exponential").update(5)) == [2, 7]
    with pytest.raises(ValueError, match='family="exponential"'):
        simulate(jb.agents.thompson(prior=Gamma()), jb.envs.exponential([1, 2]), steps=1, runs=1)


@pytest.mark.parametrize(
    ("belief", "exact"),
    [
        (Beta([1, 5, 40], [1, 3, 30]), stats.beta([1, 5, 40], [1, 3, 30])),
        (Beta([9e6, 8, 1], [1e6, 1, 1]), stats.beta([9e6, 8, 1], [1e6, 1, 1])),
        (Beta([0.1, 0.5, 2], [0.2, 9, 1e4]), stats.beta([0.1, 0.5, 2], [0.2, 9, 1e4])),
        (Normal([0, 0.1, -50], [1e-3, 0.2, 100]), stats.norm([0, 0.1, -50], [1e-3, 0.2, 100])),
        (
            NormalGamma([0, 1, 2], [1, 99, 1], [1, 50, 1], [1, 50, 1]),
            stats.t([2, 100, 2], [0, 1, 2], [1, 99**-0.5, 1]),
        ),
        (Gamma([1, 30, 900], [1, 20, 700]), stats.gamma([1, 30, 900], scale=[1, 1 / 20, 1 / 700])),
        (Gamma([1, 3, 900], 2, family="exponential"), stats.invgamma([1, 3, 900], scale=2)),
    ],
)
def test_probability_best_against_scipy(belief, exact):
    # Each arm's chance is the mean, over its own quantiles, of the others' being lower.
    quantiles = exact.ppf(((np.arange(5000) + 0.5) / 5000)[:, None])
    lower = exact.cdf(quantiles[:, :, None])
    expected = np.where(np.eye(3), 1, lower).prod(axis=2).mean(axis=0)
    np.testing.assert_allclose(jax.jit(jb.planning.probability_best)(belief), expected, atol=1e-3)
