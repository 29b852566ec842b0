"""`pip install mabwiser`. It must be fitted before it predicts, so each arm is pulled once."""

from functools import partial

import numpy as np
from common import ARMS, GAPS, MEANS, STEPS, report
from mabwiser.mab import MAB, LearningPolicy


def play(policy: tuple, runs: int) -> np.ndarray:
    rng, regret, arms = np.random.default_rng(0), np.full(runs, GAPS.sum()), list(range(ARMS))
    for run in range(runs):
        agent = MAB(arms, policy, seed=run)
        agent.fit(arms, (rng.random(ARMS) < MEANS).astype(int))
        for chance in rng.random(STEPS - ARMS):
            arm = agent.predict()
            agent.partial_fit([arm], [int(chance < MEANS[arm])])
            regret[run] += GAPS[arm]
    return regret


for policy in (LearningPolicy.UCB1(), LearningPolicy.ThompsonSampling()):
    report(type(policy).__name__, 8, partial(play, policy))
