"""`pip install reinforced-lib`, on Python 3.12. Its agents go under `vmap` and `scan`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import ARMS, GAPS, MEANS, STEPS, report
from jax import Array
from reinforced_lib.agents.mab import UCB, ThompsonSampling


def run(agent: Any, context: tuple, feedback: Callable[[Array], tuple], key: Array) -> Array:
    def step(state: Any, key: Array) -> tuple[Any, Array]:
        arm_key, reward_key = jax.random.split(key)
        arm = agent.sample(state, arm_key, *context)
        reward = jax.random.bernoulli(reward_key, jnp.asarray(MEANS)[arm]).astype(float)
        return agent.update(state, key, arm, *feedback(reward)), jnp.asarray(GAPS)[arm]

    return jax.lax.scan(step, agent.init(key), jax.random.split(key, STEPS))[1].sum()


def batched(*how: Any) -> Callable[[int], np.ndarray]:
    compiled = jax.jit(jax.vmap(partial(run, *how)))
    return lambda runs: np.asarray(compiled(jax.random.split(jax.random.key(0), runs)))


report("UCB", 1024, batched(UCB(ARMS, c=2**0.5), (), lambda reward: (reward,)))
thompson = ThompsonSampling(ARMS), (jnp.ones(ARMS),), lambda reward: (reward, 1 - reward, 0.0)
report("ThompsonSampling", 128, batched(*thompson))
