"""Matrix products at full precision. GPUs and TPUs otherwise round their inputs to 8 or 11 bits."""

import functools
import operator

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.numerics.reductions import SHORT, slices


def matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def weighted_sum(weights: Array, values: Array) -> Array:
    """`(weights * values).sum(-1)`. A few terms are spelled out, so that no product is stored."""
    if weights.shape[-1] > SHORT:
        return (weights * values).sum(axis=-1)
    products = map(operator.mul, slices(weights, -1), slices(values, -1))
    return functools.reduce(operator.add, products)
