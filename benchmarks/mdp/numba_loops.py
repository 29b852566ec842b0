"""Tabular agents as a skilled researcher writes them in numba: one tight loop per run.

The sizes are compile-time constants, nothing is allocated within a run, and a model lists only
the states that an action can reach. Tables have one row for each state and action.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from benchmarks.numba_parts import HUGE, any_best, compiled, inlined, last_step, uncounted
from benchmarks.threaded import Loop

EPSILON, STEP_SIZE, DISCOUNT, DELTA = 0.1, 0.1, 0.95, 0.05
UCBVI_SCALE, UCRL2_SCALE, DAMPING = 0.001, 0.05, 0.75
FEW_STATES, ATOMS = 32, 4  # above this, PSRL stands in a few random states for its prior


class Tables(NamedTuple):
    """The environment, and so the shapes of an agent's tables."""

    cumulative: np.ndarray
    successors: np.ndarray
    rewards: np.ndarray
    gaps: np.ndarray
    horizon: int  # 0 if there is none

    @classmethod
    def of(cls, build: Callable) -> "Tables":
        env = build()
        pairs, (probabilities, successors, _) = env.rewards.size, env.dynamics
        return cls(
            np.array(probabilities, float).cumsum(-1).reshape(pairs, -1),
            np.array(successors, np.uint32).reshape(pairs, -1),
            np.array(env.rewards, float).ravel(),
            np.array(env.gaps, float).reshape(-1, *env.rewards.shape),
            env.spec.horizon or 0,
        )

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The numbers of states, actions and outcomes."""
        return *self.gaps.shape[1:], self.successors.shape[1]


class Memory(NamedTuple):
    """All that any of the agents keeps."""

    q: np.ndarray  # with a row for each stage and state
    counts: np.ndarray  # of each outcome
    sums: np.ndarray  # visits, rewards, their squares, and the visits at the last plan
    rows: np.ndarray  # the model that is planned in: its probabilities,
    reached: np.ndarray  # the states that they lead to,
    terms: np.ndarray  # and two numbers for each pair
    values: np.ndarray  # of the states: those of the next stage, and those being found


def loop(
    tables: Tables, learn: Callable, plan: Callable, epsilon: float = 0, width: int = 0
) -> Loop:
    """The loop that all share. `learn` returns whether it is time to `plan`."""
    (states, actions, outcomes), horizon = tables.sizes, tables.horizon
    pairs, width = states * actions, width or outcomes

    @uncounted
    def run(rng: Generator, row: np.ndarray, steps: int, tables: Tables, memory: Memory) -> None:
        cumulative, successors, rewards, gaps, _ = tables
        q, total, stage, state, stale, points = memory.q, 0.0, 0, 0, True, len(row)
        for point in range(points):
            for t in range(last_step(point, points, steps), last_step(point + 1, points, steps)):
                if stale:
                    plan(rng, memory, t + 1)
                coin = rng.random() if epsilon else 1.0
                if coin < epsilon:
                    action = int(coin * actions / epsilon)
                else:
                    action = any_best(rng, q, stage * states + state, actions)
                pair, chance, outcome = state * actions + action, rng.random(), 0
                for k in range(outcomes - 1):
                    outcome += chance >= cumulative[pair, k]
                total += gaps[stage, state, action]
                reached = np.int64(successors[pair, outcome])
                stale = learn(memory, state, action, outcome, reached, rewards[pair])
                state = reached
                if horizon:
                    stale = stage == horizon - 1
                    stage, state = (0, 0) if stale else (stage + 1, state)
            row[point] = total

    @compiled
    def play(rng: Generator, regret: np.ndarray, steps: int, tables: Tables) -> None:
        for row in regret:
            memory = Memory(
                np.zeros((max(horizon, 1) * states, actions)),
                np.zeros((pairs, outcomes)),
                np.zeros((4, pairs)),
                np.zeros((pairs, width)),
                np.zeros((pairs, width), np.uint32),
                np.zeros((2, pairs)),
                np.zeros((2, states)),
            )
            memory.reached[:, :outcomes] = tables.successors
            run(rng, row, steps, tables, memory)

    return lambda rng, regret, steps: play(rng, regret, steps, tables)


def q_learning(build: Callable) -> Loop:
    tables = Tables.of(build)
    actions = tables.sizes[1]

    @inlined
    def learn(memory: Memory, state: int, action: int, _: int, reached: int, reward: float) -> bool:
        q, onward = memory.q, -HUGE
        for each in range(actions):
            onward = max(onward, q[reached, each])
        q[state, action] += STEP_SIZE * (reward + DISCOUNT * onward - q[state, action])
        return False

    return loop(tables, learn, inlined(lambda rng, memory, t: None), EPSILON)


def counter(tables: Tables) -> Callable:
    """Learns by counting, and asks for a plan when a count has doubled."""
    actions = tables.sizes[1]

    @inlined
    def learn(memory: Memory, state: int, action: int, outcome: int, _: int, reward: float) -> bool:
        pair, sums = state * actions + action, memory.sums
        memory.counts[pair, outcome] += 1
        sums[0, pair] += 1
        sums[1, pair] += reward
        sums[2, pair] += reward * reward
        return sums[0, pair] >= 2 * sums[3, pair]

    return learn


def sweeper(tables: Tables, backup: Callable) -> Callable:
    """Fills in one stage of `q`, and `values[1]`, from `backup(memory, pair, given)`."""
    states, actions, _ = tables.sizes

    @inlined
    def sweep(memory: Memory, stage: int, given: float) -> None:
        for state in range(states):
            best = -HUGE
            for action in range(actions):
                q = backup(memory, state * actions + action, given)
                memory.q[stage * states + state, action], best = q, max(best, q)
            memory.values[1, state] = best

    return sweep


def episodic(tables: Tables, model: Callable, backup: Callable, by_mean: bool, width: int) -> Loop:
    """Backward induction. `backup` is given the mean value of all states, or the steps left."""
    states, horizon, sweep = tables.sizes[0], tables.horizon, sweeper(tables, backup)

    @inlined
    def plan(rng: Generator, memory: Memory, t: int) -> None:
        model(rng, memory, t)
        for stage in range(horizon - 1, -1, -1):
            total = 0.0
            for state in range(states):
                memory.values[0, state] = memory.values[1, state] if stage < horizon - 1 else 0
                total += memory.values[0, state]
            sweep(memory, stage, total / states if by_mean else horizon - stage)

    return loop(tables, counter(tables), plan, width=width)


@inlined
def expect(memory: Memory, pair: int, width: int) -> float:
    total = 0.0
    for k in range(width):
        total += memory.rows[pair, k] * memory.values[0, memory.reached[pair, k]]
    return total


@inlined
def observe(memory: Memory, pair: int, outcomes: int) -> float:
    """Puts a pair's frequencies and mean reward in the model, and returns `1 / sqrt(visits)`."""
    share = 1 / max(memory.sums[0, pair], 1)
    for k in range(outcomes):
        memory.rows[pair, k] = memory.counts[pair, k] * share
    memory.terms[0, pair] = memory.sums[1, pair] * share if memory.sums[0, pair] else HUGE
    return math.sqrt(share)


def ucbvi(build: Callable) -> Loop:
    tables = Tables.of(build)
    states, actions, outcomes = tables.sizes

    @inlined
    def model(rng: Generator, memory: Memory, t: int) -> None:
        weight = UCBVI_SCALE * 7 * math.log(5 * states * actions * t / DELTA)
        for pair in range(states * actions):
            memory.terms[1, pair] = weight * observe(memory, pair, outcomes)

    @inlined
    def backup(memory: Memory, pair: int, left: float) -> float:
        now = memory.terms[0, pair] + memory.terms[1, pair] * left
        return min(now + expect(memory, pair, outcomes), left)

    return episodic(tables, model, backup, False, outcomes)


def psrl(build: Callable) -> Loop:
    tables = Tables.of(build)
    states, actions, outcomes = tables.sizes
    dense, successors = states <= FEW_STATES, tables.successors
    width, kept = states if dense else outcomes + ATOMS, 1 / math.sqrt(1 + 1 / ATOMS)

    @inlined
    def model(rng: Generator, memory: Memory, t: int) -> None:
        rows, sums = memory.rows, memory.sums
        for pair in range(states * actions):
            for k in range(width):
                rows[pair, k] = 1 / states if dense else (k >= outcomes) / ATOMS
            for k in range(outcomes):
                rows[pair, successors[pair, k] if dense else k] += memory.counts[pair, k]
            mass = spread = 0.0
            for k in range(width):
                rows[pair, k] = rng.standard_gamma(rows[pair, k])
                mass += rows[pair, k]
                if not dense and k >= outcomes:
                    memory.reached[pair, k] = rng.random() * states
                    spread += (1 - kept) * rows[pair, k]
                    rows[pair, k] *= kept
            for k in range(width):
                rows[pair, k] /= mass
            # The normal-gamma posterior, from a prior whose four parameters are 1.
            count = sums[0, pair] + 1
            mean = (sums[1, pair] + 1) / count
            rate = 1 + (sums[2, pair] + 1 - count * mean * mean) / 2
            variance = rate / (count * rng.standard_gamma((count + 1) / 2))
            memory.terms[0, pair] = mean + math.sqrt(variance) * rng.standard_normal()
            memory.terms[1, pair] = spread / mass

    @inlined
    def backup(memory: Memory, pair: int, mean_value: float) -> float:
        q = memory.terms[0, pair]
        if not dense:
            return q + memory.terms[1, pair] * mean_value + expect(memory, pair, width)
        for k in range(states):
            q += memory.rows[pair, k] * memory.values[0, k]
        return q

    return episodic(tables, model, backup, True, width)


def ucrl2(build: Callable) -> Loop:
    tables = Tables.of(build)
    states, actions, outcomes = tables.sizes

    @inlined
    def backup(memory: Memory, pair: int, best: float) -> float:
        """Moves probability to the best state. With few outcomes the dual form beats a sort."""
        moved, least = memory.terms[1, pair], 0.0
        if moved < 1:
            least = HUGE
            for k in range(outcomes):
                floor = memory.values[0, memory.reached[pair, k]]
                total = -moved * floor
                for j in range(outcomes):
                    value = memory.values[0, memory.reached[pair, j]]
                    total += memory.rows[pair, j] * max(value, floor)
                least = min(least, total)
        return memory.terms[0, pair] + least + moved * best

    sweep = sweeper(tables, backup)

    @inlined
    def plan(rng: Generator, memory: Memory, t: int) -> None:
        level, values = math.log(2 * actions * t / DELTA), memory.values
        reward_radius = UCRL2_SCALE * math.sqrt(3.5 * (level + math.log(states)))
        half_radius = UCRL2_SCALE * math.sqrt(14 * states * level) / 2
        for pair in range(states * actions):
            width, visits = observe(memory, pair, outcomes), memory.sums[0, pair]
            memory.terms[0, pair] = min(memory.terms[0, pair] + reward_radius * width, 1)
            memory.terms[1, pair] = min(half_radius * width, 1) if visits else 1
            memory.sums[3, pair] = visits
        settled = False
        while True:  # relative value iteration, from the last plan's values
            best, low, high = -HUGE, HUGE, -HUGE
            for state in range(states):
                best = max(best, values[0, state])
            sweep(memory, 0, best)
            if settled:
                break
            first = values[1, 0] - values[0, 0]
            for state in range(states):
                change = values[1, state] - values[0, state]
                low, high = min(low, change), max(high, change)
                values[0, state] += DAMPING * (change - first)
            settled = high - low <= 1 / math.sqrt(t)

    return loop(tables, counter(tables), plan)
