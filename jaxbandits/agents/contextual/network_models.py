"""Reward models that are neural networks, trained on a schedule from a replay buffer.

Over a shared context a network has an output for each arm. Where each arm has features, it has
one output and is applied to every arm.
"""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.agents.contextual.agent import Model, has_arm_features, played_features
from jaxbandits.agents.contextual.regression import Fit, LinearModel
from jaxbandits.agents.learning.buffer import Buffer
from jaxbandits.agents.learning.ensembles import Heads, squared_error
from jaxbandits.agents.learning.networks import Builder, Network, Perceptron
from jaxbandits.agents.learning.scaling import Scaling
from jaxbandits.agents.learning.training import Learner, Trainer
from jaxbandits.checks import Scalar
from jaxbandits.protocols import Key, Spec

_FURTHEST_INPUT = 5.0  # in standard deviations; a column's first rare value has no scale yet


class Row(NamedTuple):
    features: Array
    output: Array | None  # the one that predicts this reward, where each arm has its own
    reward: Array
    weights: Array | None  # in the loss of each member of an ensemble


class Scales(NamedTuple):
    inputs: Scaling
    rewards: Scaling


class NetworkState(NamedTuple):
    learner: Learner
    buffer: Buffer
    running: Scales
    scales: Scales  # as they were at the last training
    extra: Any  # what a subclass keeps outside the trained parameters


class NetworkModel(Model):
    """Least squares on standardised rewards. Subclasses say what the networks are."""

    builder: Builder = eqx.field(static=True)
    trainer: Trainer
    standardise: bool = eqx.field(static=True)

    @abc.abstractmethod
    def build(self, key: Key, spec: Spec, inputs: int, outputs: int) -> tuple[Any, Any]:
        """The parameters to train, and the state's `extra`."""

    @abc.abstractmethod
    def outputs(self, parameters: Any, extra: Any, inputs: Array) -> Array:
        """The outputs for one row, on the last axis."""

    def row_weights(self, key: Key) -> Array | None:
        return None

    def init(self, key: Key, spec: Spec) -> NetworkState:
        assert spec.context is not None
        inputs, outputs = spec.context[-1], spec.actions if len(spec.context) == 1 else 1
        parameters, extra = self.build(key, spec, inputs, outputs)
        output = jnp.int32(0) if len(spec.context) == 1 else None
        example = Row(jnp.zeros(inputs), output, jnp.zeros(()), self.row_weights(key))
        buffer = Buffer.empty(example, self.trainer.capacity)
        scales = Scales(Scaling.empty((inputs,)), Scaling.empty())
        return NetworkState(self.trainer.init(parameters), buffer, scales, scales, extra)

    def update(
        self, key: Key, state: NetworkState, context: Array, arm: Array, reward: Array
    ) -> NetworkState:
        output = None if has_arm_features(context) else jnp.int32(arm)
        row = Row(played_features(context, arm), output, reward, self.row_weights(key))
        running = Scales(state.running.inputs.add(row.features), state.running.rewards.add(reward))
        return state._replace(buffer=state.buffer.add(row), running=running)

    def predictions(self, state: NetworkState, context: Array) -> Array:
        """Each arm's reward, on the last axis."""

        def predict(features: Array) -> Array:
            inputs = self.inputs(state, features)
            return state.scales.rewards.undo(
                self.outputs(state.learner.parameters, state.extra, inputs)
            )

        if has_arm_features(context):
            return jax.vmap(lambda features: predict(features)[..., 0], out_axes=-1)(context)
        return predict(context)

    def inputs(self, state: NetworkState, features: Array) -> Array:
        if not self.standardise:
            return features
        return jnp.clip(state.scales.inputs.apply(features), -_FURTHEST_INPUT, _FURTHEST_INPUT)

    def wants_training(self, state: NetworkState) -> Array:
        return self.trainer.is_due(state.learner, state.buffer)

    def train(self, key: Key, state: NetworkState) -> NetworkState:
        state = state._replace(scales=state.running)

        def loss(parameters: Any, row: Row) -> Array:
            outputs = self.outputs(parameters, state.extra, self.inputs(state, row.features))
            reward = state.scales.rewards.apply(row.reward)
            played = jnp.int32(0) if row.output is None else row.output
            return squared_error(outputs, played, reward, row.weights)

        return state._replace(learner=self.trainer.train(key, state.learner, state.buffer, loss))


class Ensemble(NetworkModel):
    """The mean and spread of its heads, of which there may be only one."""

    heads: Heads

    def build(self, key: Key, spec: Spec, inputs: int, outputs: int) -> tuple[Network, Any]:
        return self.heads.build(self.builder, key, inputs, outputs)

    def outputs(self, parameters: Network, extra: Network | None, inputs: Array) -> Array:
        return self.heads.outputs(parameters, extra, inputs)

    def row_weights(self, key: Key) -> Array | None:
        return self.heads.row_weights(key)

    def moments(self, state: NetworkState, context: Array) -> tuple[Array, Array]:
        predictions = self.predictions(state, context)
        return predictions.mean(axis=0), predictions.std(axis=0)


class NeuralLinear(NetworkModel):
    """A linear model on the network's last hidden layer, fitted anew after each training."""

    linear: LinearModel
    features: int = eqx.field(static=True)

    def build(self, key: Key, spec: Spec, inputs: int, outputs: int) -> tuple[Any, Fit]:
        assert spec.context is not None
        body_key, head_key = jax.random.split(key)
        body = Network.build(self.builder, body_key, inputs, self.features)
        head = Network.build(Perceptron(()), head_key, self.features, outputs)
        learned = Spec(actions=spec.actions, context=(*spec.context[:-1], self.features))
        return (body, head), self.linear.init(key, learned)

    def outputs(self, parameters: Any, extra: Fit, inputs: Array) -> Array:
        body, head = parameters
        return head(jnp.maximum(body(inputs), 0))

    def update(
        self, key: Key, state: NetworkState, context: Array, arm: Array, reward: Array
    ) -> NetworkState:
        learned, standard = self._learned(state, context), state.scales.rewards.apply(reward)
        fit = self.linear.update(key, state.extra, learned, arm, standard)
        return super().update(key, state, context, arm, reward)._replace(extra=fit)

    def moments(self, state: NetworkState, context: Array) -> tuple[Array, Array]:
        mean, std = self.linear.moments(state.extra, self._learned(state, context))
        return state.scales.rewards.undo(mean), state.scales.rewards.scale * std

    def sample(self, key: Key, state: NetworkState, context: Array, scale: Scalar) -> Array:
        learned = self._learned(state, context)
        return state.scales.rewards.undo(self.linear.sample(key, state.extra, learned, scale))

    def train(self, key: Key, state: NetworkState) -> NetworkState:
        state = super().train(key, state)

        def absorb(fit: Fit, rows: Row, held: Array) -> Fit:
            rewards = state.scales.rewards.apply(rows.reward)
            learned = self._learned(state, rows.features)
            return self.linear.fitted(fit, learned, rows.output, rewards, held)

        return state._replace(extra=state.buffer.fold(absorb, self.linear.emptied(state.extra)))

    def _learned(self, state: NetworkState, features: Array) -> Array:
        body = jnp.vectorize(state.learner.parameters[0].__call__, signature="(i)->(o)")
        return jnp.maximum(body(self.inputs(state, features)), 0)
