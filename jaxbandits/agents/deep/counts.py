"""Pseudo-counts of a state and action. On one-hot states they are the true counts."""

import abc
import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.agents.deep import task
from jaxbandits.agents.deep.bonuses import Novelty
from jaxbandits.agents.learning.networks import Inputs, OneHot
from jaxbandits.numerics import samplers
from jaxbandits.numerics.products import matmul
from jaxbandits.numerics.reductions import in_rounds
from jaxbandits.protocols import Key, Spec, State

_UNTRIED = 0.01  # added to each count, so that a first try is worth ten second ones
_TABLES = 4


class PseudoCounts(Novelty):
    @abc.abstractmethod
    def counts(self, state: State, inputs: Inputs) -> Array:
        """One for each action."""

    def __call__(self, state: State, inputs: Inputs) -> Array:
        return jax.lax.rsqrt(self.counts(state, inputs) + _UNTRIED)


class Hash(NamedTuple):
    normals: Array  # of the planes, over (feature, bit)
    offsets: Array
    words: Array  # over (table, bit); a code's hash is the sum of the words of its bits


class Sketch(NamedTuple):
    tables: list[Array]  # each over (bucket, action)
    hash: Hash | None


class SimHash(PseudoCounts):
    """A state's code is its side of each of `bits` random planes. A count-min sketch counts codes.

    A state's index is already a code, and needs no sketch.
    """

    bits: int = eqx.field(static=True)
    buckets: int = eqx.field(static=True)

    def init(self, key: Key, spec: Spec) -> Sketch:
        if spec.states:
            return Sketch([jnp.zeros((spec.states, spec.actions), jnp.int32)], None)
        normal_key, offset_key, word_key = jax.random.split(key, 3)
        drawn = Hash(
            samplers.normal(normal_key, (task.input_size(spec), self.bits)),
            # Planes through the origin would see only a state's direction.
            2 * samplers.uniform(offset_key, (self.bits,)) - 1,
            jax.random.bits(word_key, (_TABLES, self.bits), jnp.uint32),
        )
        return Sketch([jnp.zeros((self.buckets, spec.actions), jnp.int32)] * _TABLES, drawn)

    def visit(self, state: Sketch, inputs: Inputs, action: Array) -> Sketch:
        places = zip(state.tables, self._buckets(state, inputs), strict=True)
        return state._replace(tables=[table.at[row, action].add(1) for table, row in places])

    def counts(self, state: Sketch, inputs: Inputs) -> Array:
        places = zip(state.tables, self._buckets(state, inputs), strict=True)
        return functools.reduce(jnp.minimum, (table[row] for table, row in places)).astype(float)

    def _buckets(self, state: Sketch, inputs: Inputs) -> list[Array]:
        if isinstance(inputs, OneHot):
            return [inputs.index]
        assert state.hash is not None
        code = matmul(inputs, state.hash.normals) > state.hash.offsets
        hashes = jnp.where(code, state.hash.words, 0).sum(axis=1, dtype=jnp.uint32)
        return list((hashes % self.buckets).astype(jnp.int32))


class Histograms(NamedTuple):
    counts: Array  # over (feature, bin, action)
    taken: Array  # of each action


class FactoredDensity(PseudoCounts):
    """For each action, a product of one histogram for each feature. A state's index is one feature.

    A cell with `k` of `n` visits has probability `k / (n + 1)`. The rest is kept for the unseen.
    """

    bins: int = eqx.field(static=True)

    def init(self, key: Key, spec: Spec) -> Histograms:
        size = task.input_size(spec)
        shape = (1, size) if spec.states else (size, self.bins)
        counts = jnp.zeros((*shape, spec.actions), jnp.int32)
        return Histograms(counts, jnp.zeros(spec.actions, jnp.int32))

    def visit(self, state: Histograms, inputs: Inputs, action: Array) -> Histograms:
        counts = state.counts.at[*self._cells(inputs), action].add(1)
        return Histograms(counts, state.taken.at[action].add(1))

    def counts(self, state: Histograms, inputs: Inputs) -> Array:
        """`p (1 - p') / (p' - p)`, in a form that subtracts no two nearly equal probabilities."""
        here = jnp.atleast_2d(state.counts[self._cells(inputs)]).astype(float)
        total = state.taken.astype(float) + 1
        missing = (total - here) / (total + 1)  # 1 - p' of each feature
        return -_compounded(-missing) / _compounded(missing / here)

    def _cells(self, inputs: Inputs) -> tuple[Array | int, Array]:
        if isinstance(inputs, OneHot):
            return 0, inputs.index
        bins = jnp.clip((inputs + 1) / 2 * self.bins, 0, self.bins - 1)
        return jnp.arange(len(inputs)), bins.astype(jnp.int32)


def _compounded(rates: Array) -> Array:
    """`prod(1 + rates) - 1` over the first axis. No digits are lost if the rates have one sign."""
    return in_rounds(functools.partial(functools.reduce, lambda a, b: a + b * (1 + a)), rates, 0)
