"""Bernoulli bandits as a skilled researcher writes them in numba: one tight loop per run.

They keep what changes rarely between steps, start each root search from the last step's answer,
take NumPy's fastest generator, and record only the regret. Ties go to the lowest arm wherever
that leaves the regret as it is. A lazy loop also skips the arms that cannot win.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from benchmarks.numba_parts import HUGE, any_best, compiled, inlined, last_step, uncounted
from benchmarks.threaded import Loop

PULLS, WINS, MEAN, KEPT, BOUND = range(5)  # the rows of a run's state; the last two vary by agent
EPSILON = 0.1
TOLERANCE = 1e-3  # a Newton step this small, for its scale, leaves an error like float32's


def loop(arms: int, choose: Callable, learn: Callable) -> Loop:
    """The loop that all share. Numba inlines `choose` and `learn` into it."""

    @uncounted
    def run(
        rng: Generator, row: np.ndarray, steps: int, means: np.ndarray, state: np.ndarray
    ) -> None:
        best, total, arm, points = max(means), 0.0, 0, len(row)
        for each in range(arms):
            learn(state, each)
        for point in range(points):
            for t in range(last_step(point, points, steps), last_step(point + 1, points, steps)):
                arm = choose(rng, state, t + 1, arm)
                state[PULLS, arm] += 1
                state[WINS, arm] += rng.random() < means[arm]
                learn(state, arm)
                total += best - means[arm]
            row[point] = total

    @compiled
    def play(rng: Generator, regret: np.ndarray, steps: int) -> None:
        for row in regret:
            run(rng, row, steps, rng.random(arms), np.zeros((5, arms)))

    return play


def ucb1(arms: int) -> Loop:
    @inlined
    def learn(state: np.ndarray, arm: int) -> None:
        pulls = state[PULLS, arm]
        state[MEAN, arm] = state[WINS, arm] / pulls if pulls else HUGE
        state[KEPT, arm] = 1 / math.sqrt(pulls) if pulls else 0

    @inlined
    def choose(rng: Generator, state: np.ndarray, t: int, last: int) -> int:
        level, top, chosen = math.sqrt(2 * math.log(t)), -1.0, 0
        for arm in range(arms):
            score = state[MEAN, arm] + level * state[KEPT, arm]
            if score > top:
                top, chosen = score, arm
        return chosen

    return loop(arms, choose, learn)


@inlined
def keep_mean(state: np.ndarray, arm: int) -> None:
    state[MEAN, arm] = state[WINS, arm] / max(state[PULLS, arm], 1)


def thompson(arms: int) -> Loop:
    @inlined
    def choose(rng: Generator, state: np.ndarray, t: int, last: int) -> int:
        top, chosen = -1.0, 0
        for arm in range(arms):
            wins, losses = state[WINS, arm], state[PULLS, arm] - state[WINS, arm]
            odds = rng.standard_gamma(1 + wins) / rng.standard_gamma(1 + losses)
            if odds > top:
                top, chosen = odds, arm
        return chosen

    return loop(arms, choose, inlined(lambda state, arm: None))


def epsilon_greedy(arms: int, lazy: bool = False) -> Loop:
    @inlined
    def choose(rng: Generator, state: np.ndarray, t: int, last: int) -> int:
        # A lazy loop remembers the leader, and a mean that no other arm is above.
        leader = int(state[KEPT, 0])
        if lazy and last != leader:
            state[BOUND, 0] = max(state[BOUND, 0], state[MEAN, last])
        coin = rng.random()
        if coin < EPSILON:
            return int(coin * (arms / EPSILON))
        if lazy and state[MEAN, leader] > state[BOUND, 0]:
            return leader
        leader = any_best(rng, state, MEAN, arms)
        if lazy:
            rival = 0.0
            for arm in range(arms):
                rival = max(rival, state[MEAN, arm] * (arm != leader))
            state[KEPT, 0], state[BOUND, 0] = leader, rival
        return leader

    return loop(arms, choose, keep_mean)


def highest_root(arms: int, solve: Callable, falls_short: Callable, lazy: bool) -> Callable:
    """Chooses by a bound that `solve` finds. `falls_short` tells cheaply if it is below `top`."""

    @inlined
    def choose(rng: Generator, state: np.ndarray, t: int, last: int) -> int:
        level, chosen, top, logs = math.log(t), last, 0.0, (0.0, 0.0)
        for i in range(arms):
            arm = last if i == 0 else i - (i <= last)  # the likely winner first
            if lazy and i > 0 and falls_short(state, arm, level, top, logs):
                continue
            bound = solve(state, arm, level)
            if bound == 1:  # the only common tie
                bound += rng.random()
            if bound > top:
                top, chosen = bound, arm
                if lazy and top < 1:
                    logs = math.log(top), math.log(1 - top)
        return chosen

    return choose


def kl_ucb(arms: int, lazy: bool = False) -> Loop:
    @inlined
    def learn(state: np.ndarray, arm: int) -> None:
        keep_mean(state, arm)
        p = state[MEAN, arm]
        state[KEPT, arm] = p * math.log(p) + (1 - p) * math.log(1 - p) if 0 < p < 1 else 0

    @inlined
    def solve(state: np.ndarray, arm: int, level: float) -> float:
        pulls, p, q = state[PULLS, arm], state[MEAN, arm], state[BOUND, arm]
        if pulls == 0 or p == 1:
            return 1.0 if pulls else HUGE
        q, target = q if p < q < 1 else (1 + p) / 2, state[KEPT, arm] - level / pulls
        for _ in range(50):
            step = (target - p * math.log(q) - (1 - p) * math.log(1 - q)) * q * (1 - q) / (q - p)
            q = min(q - step, (1 + q) / 2)
            if abs(step) < TOLERANCE * min(q - p, 1 - q):
                break
        state[BOUND, arm] = q
        return q

    @inlined
    def falls_short(state: np.ndarray, arm: int, level: float, top: float, logs: tuple) -> bool:
        pulls, p = state[PULLS, arm], state[MEAN, arm]
        if top >= 1:
            return pulls > 0 and p < 1
        return p < top and pulls * (state[KEPT, arm] - p * logs[0] - (1 - p) * logs[1]) > level

    return loop(arms, highest_root(arms, solve, falls_short, lazy), learn)


def bayes_ucb(arms: int, lazy: bool = False) -> Loop:
    """The tail of a Beta with whole shapes is a binomial sum, whose terms fall geometrically."""

    @inlined
    def learn(state: np.ndarray, arm: int) -> None:
        pulls, wins = state[PULLS, arm], state[WINS, arm]
        if pulls:  # the log of "pulls + 1 choose wins", from its last value
            won = wins > state[MEAN, arm]
            state[KEPT, arm] += math.log((pulls + 1) / (wins if won else pulls + 1 - wins))
        state[MEAN, arm] = wins

    @inlined
    def log_first_term(state: np.ndarray, arm: int, logs: tuple) -> float:
        wins = state[WINS, arm]
        return state[KEPT, arm] + wins * logs[0] + (state[PULLS, arm] + 1 - wins) * logs[1]

    @inlined
    def solve(state: np.ndarray, arm: int, level: float) -> float:
        wins, x = state[WINS, arm], state[BOUND, arm]
        rest, mean = state[PULLS, arm] + 1 - wins, (wins + 1) / (state[PULLS, arm] + 2)
        x = x if mean < x < 1 else (1 + mean) / 2
        for _ in range(50):
            odds, term, terms, k = (1 - x) / x, 1.0, 1.0, 0.0
            while term > 1e-7 * terms:
                term *= odds * (wins - k) / (rest + k + 1)
                terms, k = terms + term, k + 1
            log_tail = log_first_term(state, arm, (math.log(x), math.log(1 - x))) + math.log(terms)
            step = (log_tail + max(level, 0.1)) * terms * (1 - x) / rest
            x = min(max(x + step, x / 2), (1 + x) / 2)
            if abs(step) < TOLERANCE * min(abs(x - mean) + 1e-3, 1 - x):
                break
        state[BOUND, arm] = x
        return x

    @inlined
    def falls_short(state: np.ndarray, arm: int, level: float, top: float, logs: tuple) -> bool:
        wins = state[WINS, arm]
        ratio = (1 - top) * wins / (top * (state[PULLS, arm] + 2 - wins))
        return ratio < 1 and log_first_term(state, arm, logs) + level < math.log(1 - ratio)

    return loop(arms, highest_root(arms, solve, falls_short, lazy), learn)
