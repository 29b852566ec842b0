"""`pip install statisticalrl`. Its bounds and priors differ from ours, so only speed compares."""

from functools import partial

import numpy as np
from common import STATES, STEPS, report, river_swim
from statisticalrl_learners.MDPs_discrete.PSRL import PSRL
from statisticalrl_learners.MDPs_discrete.UCRL2 import UCRL2

TRANSITIONS, REWARDS = river_swim()
THRESHOLDS = TRANSITIONS.cumsum(axis=-1)


def play(kind: type, runs: int) -> None:
    for chances in np.random.default_rng(0).random((runs, STEPS)):
        agent, state = kind(STATES, 2, delta=0.05), 0
        agent.reset(state)
        for chance in chances:
            action = agent.play(state)
            reached = THRESHOLDS[state, action].searchsorted(chance)
            agent.update(state, action, REWARDS[state, action], reached)
            state = reached


for kind in (UCRL2, PSRL):
    report(kind.__name__, 8, partial(play, kind))
