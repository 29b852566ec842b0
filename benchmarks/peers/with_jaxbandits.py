"""This library, on the problems that the others are given."""

from functools import partial

import numpy as np
from common import ARMS, FEATURES, HORIZON, MEANS, STATES, STEPS, report

import jaxbandits as jb

PROBLEMS = {
    ("ucb1", "thompson"): jb.envs.bernoulli(MEANS),
    ("lin_ucb", "lin_thompson"): jb.envs.random_linear(arms=ARMS, features=FEATURES),
    ("ucbvi",): jb.envs.river_swim(states=STATES, horizon=HORIZON),
    ("ucrl2", "psrl"): jb.envs.river_swim(states=STATES, horizon=None),
}


def play(agent: jb.Agent, env: jb.Environment, runs: int) -> np.ndarray:
    return jb.simulate(agent, env, steps=STEPS, runs=runs, progress=False).regret.data[0, :, -1]


for names, env in PROBLEMS.items():
    for name in names:
        report(name, 1024, partial(play, getattr(jb.agents, name)(), env))
