"""`pip install SMPyBandits "scipy<1.14"`."""

from functools import partial

import numpy as np
from common import ARMS, GAPS, MEANS, STEPS, report
from SMPyBandits.Policies import UCB, Thompson


def play(kind: type, runs: int) -> np.ndarray:
    rng, regret, policy = np.random.default_rng(0), np.zeros(runs), kind(ARMS)
    for run in range(runs):
        policy.startGame()
        for chance in rng.random(STEPS):
            arm = policy.choice()
            policy.getReward(arm, float(chance < MEANS[arm]))
            regret[run] += GAPS[arm]
    return regret


for kind in (UCB, Thompson):
    report(kind.__name__, 32, partial(play, kind))
