"""What all the numba loops share."""

import numba
import numpy as np
from numpy.random import Generator

compiled = numba.njit(fastmath=True, error_model="numpy", nogil=True, _nrt=True)
inlined = numba.njit(fastmath=True, error_model="numpy", inline="always")
# Numba counts references to the arrays that it passes about, with an atomic operation that makes
# a short step three times slower. This turns that off, in a function that allocates nothing.
uncounted = numba.njit(fastmath=True, error_model="numpy", forceinline=True, _nrt=False)

HUGE = 1e30  # `fastmath` allows no infinity


@inlined
def last_step(point: int, points: int, steps: int) -> int:
    """The steps taken when so many of the points have been recorded."""
    return point * steps // points


@inlined
def any_best(rng: Generator, scores: np.ndarray, row: int, length: int) -> int:
    """The place of the highest score in a row, with ties broken at random."""
    top, chosen, ties = scores[row, 0], 0, 1
    for i in range(1, length):
        if scores[row, i] > top:
            top, chosen, ties = scores[row, i], i, 1
        elif scores[row, i] == top:
            ties += 1
    if ties > 1:
        for _ in range(int(rng.random() * ties)):
            chosen += 1
            while scores[row, chosen] != top:
                chosen += 1
    return chosen
