"""The problems that every library is given, and the line that is printed for each agent.

Each `with_*.py` is a script, for an environment of its own that holds only that library.
"""

import time
from collections.abc import Callable

import numpy as np

ARMS, FEATURES, STATES, HORIZON, STEPS = 10, 10, 6, 20, 2000
MEANS = np.linspace(0.05, 0.95, ARMS)
GAPS = MEANS.max() - MEANS


def report(name: str, runs: int, play: Callable[[int], np.ndarray | None]) -> None:
    """Times `play(runs)`, which gives each run's regret if ours can be compared with it."""
    seconds = []
    for _ in range(3):  # the first may compile
        began = time.perf_counter()
        regret = play(runs)
        seconds.append(time.perf_counter() - began)
    line = f"{name}: {runs * STEPS / min(seconds):,.0f} steps/s"
    if regret is not None:
        line += f", regret {regret.mean():.1f} ± {regret.std(ddof=1) / runs**0.5:.1f}"
    print(line)


def river_swim() -> tuple[np.ndarray, np.ndarray]:
    """The transitions and rewards. Action 0 is left."""
    right = 0.05 * np.eye(STATES, k=-1) + 0.6 * np.eye(STATES) + 0.35 * np.eye(STATES, k=1)
    right[0, :2] = right[-1, -2:] = 0.4, 0.6
    left = np.eye(STATES)[np.maximum(np.arange(STATES) - 1, 0)]
    rewards = np.zeros((STATES, 2))
    rewards[0, 0], rewards[-1, 1] = 0.005, 1
    return np.stack([left, right], axis=1), rewards
