"""`pip install pymab`. Its linear agents fit one model per arm, so only their speed compares."""

from functools import partial

import numpy as np
from common import ARMS, FEATURES, MEANS, STEPS, report
from pymab import distributions, environments, policies
from pymab.simulation import Experiment, ExperimentConfig

BERNOULLI = environments.BanditEnvironment(MEANS, distributions.BernoulliReward())
LINEAR = environments.LinearContextualEnvironment(
    theta=np.random.default_rng(0).normal(size=(ARMS, FEATURES)),
    context_provider=environments.GaussianContextProvider(
        ARMS, FEATURES, std=(3 * FEATURES) ** -0.5
    ),
    reward_model=distributions.GaussianReward(0.1),
)


def play(policy: policies.Policy, environment: object, runs: int) -> np.ndarray | None:
    config = ExperimentConfig(horizon=STEPS, n_replicates=runs, seed=0, backend="rust")
    result = Experiment(environment=environment, policies={"agent": policy}, config=config).run()
    return result.regret.sum(axis=1).ravel() if environment is BERNOULLI else None


for policy in (policies.UCBPolicy, policies.BernoulliThompsonSamplingPolicy):
    report(policy.__name__, 64, partial(play, policy(n_arms=ARMS), BERNOULLI))
for policy in (policies.LinUCBPolicy, policies.LinearThompsonSamplingPolicy):
    report(policy.__name__, 10, partial(play, policy(n_arms=ARMS, n_features=FEATURES), LINEAR))
