"""`pip install rlberry rlberry-scool`. Its bonus differs from ours, so only its speed compares."""

from common import HORIZON, STEPS, report, river_swim
from rlberry.envs import FiniteMDP
from rlberry_scool.agents import UCBVIAgent

TRANSITIONS, REWARDS = river_swim()


def play(runs: int) -> None:
    for _ in range(runs):
        agent = UCBVIAgent(FiniteMDP(REWARDS, TRANSITIONS, 0), horizon=HORIZON, gamma=1.0)
        agent.fit(budget=STEPS // HORIZON)


report("UCBVI", 16, play)
