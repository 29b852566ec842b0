"""Linear bandits as a skilled researcher writes them in numba: one tight loop per run.

The sizes are compile-time constants, nothing is allocated within a run, and updates are rank
one: Sherman and Morrison's for LinUCB, and Potter's square root for Thompson, which then needs
no Cholesky decomposition. Features lie with the arms last, so that loops over arms vectorise.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from benchmarks.numba_parts import compiled, inlined, last_step, uncounted
from benchmarks.threaded import Loop

NOISE_STD = 0.1
FEW_FEATURES = 12  # with more, BLAS is faster than loops


def loop(arms: int, size: int, score: Callable, learn: Callable) -> Loop:
    """The loop that both share. Numba inlines `score` and `learn` into it."""
    half_width = 1 / math.sqrt(size)

    @uncounted
    def run(rng: Generator, row: np.ndarray, steps: int, own: tuple, scratch: tuple) -> None:
        (truth, weights, matrix), (features, means, scores, played, work, product) = own, scratch
        total, points = 0.0, len(row)
        for point in range(points):
            for _ in range(last_step(point, points, steps), last_step(point + 1, points, steps)):
                for i in range(size):
                    for arm in range(arms):
                        features[i, arm] = (2 * rng.random() - 1) * half_width
                left_times(truth, features, means, size, arms)
                score(rng, (weights, matrix), features, scores, (work, product))
                chosen, best = 0, means[0]
                for arm in range(1, arms):
                    chosen = arm if scores[arm] > scores[chosen] else chosen
                    best = max(best, means[arm])
                error = means[chosen] + NOISE_STD * rng.standard_normal()
                for i in range(size):
                    played[i] = features[i, chosen]
                    error -= played[i] * weights[i]
                learn((weights, matrix), played, error, work)
                total += best - means[chosen]
            row[point] = total

    @compiled
    def play(rng: Generator, regret: np.ndarray, steps: int) -> None:
        features, means, scores = np.empty((size, arms)), np.empty(arms), np.empty(arms)
        played, work, product = np.empty(size), np.empty((2, size)), np.empty((size, arms))
        for row in regret:
            own = rng.standard_normal(size), np.zeros(size), np.eye(size)
            run(rng, row, steps, own, (features, means, scores, played, work, product))

    return play


@compiled
def blas_product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    np.dot(left, right, out)  # which an uncounted function cannot call itself


@inlined
def left_times(
    vector: np.ndarray, matrix: np.ndarray, out: np.ndarray, rows: int, columns: int
) -> None:
    if rows > FEW_FEATURES:
        blas_product(vector, matrix, out)
        return
    for j in range(columns):
        total = 0.0
        for i in range(rows):
            total += vector[i] * matrix[i, j]
        out[j] = total


@inlined
def times(matrix: np.ndarray, vector: np.ndarray, out: np.ndarray, size: int) -> None:
    for i in range(size):
        total = 0.0
        for j in range(size):
            total += matrix[i, j] * vector[j]
        out[i] = total


def lin_ucb(arms: int, size: int) -> Loop:
    @inlined
    def score(
        rng: Generator, model: tuple, features: np.ndarray, scores: np.ndarray, scratch: tuple
    ) -> None:
        (weights, inverse), product = model, scratch[1]
        left_times(weights, features, scores, size, arms)
        if size > FEW_FEATURES:
            blas_product(inverse, features, product)
        for arm in range(arms):
            half = 0.0  # of the quadratic form, from one triangle of the symmetric matrix
            for i in range(size):
                if size > FEW_FEATURES:
                    inner = 0.5 * product[i, arm]
                else:
                    inner = 0.5 * inverse[i, i] * features[i, arm]
                    for j in range(i):
                        inner += inverse[i, j] * features[j, arm]
                half += inner * features[i, arm]
            scores[arm] += math.sqrt(2 * half)

    @inlined
    def learn(model: tuple, played: np.ndarray, error: float, work: np.ndarray) -> None:
        (weights, inverse), gain, surprise = model, work[0], 1.0
        times(inverse, played, gain, size)
        for i in range(size):
            surprise += played[i] * gain[i]
        for i in range(size):
            share = gain[i] / surprise
            weights[i] += share * error
            for j in range(size):
                inverse[i, j] -= share * gain[j]

    return loop(arms, size, score, learn)


def lin_thompson(arms: int, size: int) -> Loop:
    @inlined
    def score(
        rng: Generator, model: tuple, features: np.ndarray, scores: np.ndarray, scratch: tuple
    ) -> None:
        (weights, root), noise, drawn = model, scratch[0][0], scratch[0][1]
        for i in range(size):
            noise[i] = rng.standard_normal()
        times(root, noise, drawn, size)
        for i in range(size):
            drawn[i] += weights[i]
        left_times(drawn, features, scores, size, arms)

    @inlined
    def learn(model: tuple, played: np.ndarray, error: float, work: np.ndarray) -> None:
        (weights, root), parts, gain, surprise = model, work[0], work[1], 1.0
        left_times(played, root, parts, size, size)
        times(root, parts, gain, size)
        for i in range(size):
            surprise += parts[i] ** 2
        step, shrink = error / surprise, 1 / (surprise + math.sqrt(surprise))
        for i in range(size):
            weights[i] += step * gain[i]
            pull = shrink * gain[i]
            for j in range(size):
                root[i, j] -= pull * parts[j]

    return loop(arms, size, score, learn)
