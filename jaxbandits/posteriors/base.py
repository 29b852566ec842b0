"""What every belief about a mean reward can do."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxbandits.estimates import Estimates
from jaxbandits.protocols import Key, Spec

Numbers = ArrayLike | list[Any] | tuple[Any, ...]

REACH = 5.2  # normal scores beyond this have a probability of 1e-7


class Extent(NamedTuple):
    """Where a belief lies on its latent scale. Less than about 1e-7 of it is beyond either end."""

    low: Array
    mode: Array
    scale: Array
    high: Array

    @staticmethod
    def skewed(mode: Array, left: Array | float, right: Array | float) -> "Extent":
        """For a normal core between exponential tails, which have these decay lengths."""
        scale = jnp.sqrt(left + right)
        low, high = (REACH * scale + REACH**2 / 2.5 * length for length in (left, right))
        return Extent(mode - low, mode, scale, mode + high)


class Posterior(eqx.Module):
    """A belief about a mean reward.

    Draws and quantiles are made on a latent scale that rises with the mean. Agents compare
    arms on that scale, where values that round to the same mean still differ.
    """

    needs_variance: ClassVar[bool] = False

    def __check_init__(self) -> None:
        shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(self)]
        try:
            jnp.broadcast_shapes(*shapes)
        except ValueError:
            raise ValueError(
                f"the parameters of {type(self).__name__} have shapes {shapes}; "
                "give each one number, or one for every arm"
            ) from None

    @abc.abstractmethod
    def condition(self, data: Estimates) -> Self:
        """The belief after seeing the rewards that `data` sums up."""

    @abc.abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of the belief."""

    @abc.abstractmethod
    def latent_sample(self, key: Key) -> Array: ...

    @abc.abstractmethod
    def latent_quantile(self, tail: ArrayLike) -> Array: ...

    @abc.abstractmethod
    def latent_log_density(self, latent: Array) -> Array: ...

    @abc.abstractmethod
    def latent_extent(self) -> Extent: ...

    def latent_log_density_around(self, centre: Array, offsets: Array) -> Array:
        """At `centre + offsets`. These are the same for all arms, which may share some work."""
        return self.latent_log_density(centre + offsets)

    def latent_log_slope(self, latent: Array) -> Array:
        """The derivative of `latent_log_density`."""
        return jax.jvp(self.latent_log_density, (latent,), (jnp.ones_like(latent),))[1]

    def from_latent(self, latent: Array) -> Array:
        return latent

    def sample(self, key: Key) -> Array:
        """One draw of each mean."""
        return self.from_latent(self.latent_sample(key))

    def upper_quantile(self, tail: ArrayLike) -> Array:
        """The value that each mean exceeds with probability `tail`."""
        return self.from_latent(self.latent_quantile(tail))

    def per_arm(self) -> Self:
        """The same belief with each parameter given for every arm. One must be already."""
        if len(self._shape) != 1:
            raise ValueError(
                "belief needs one entry for each arm of one run, as in Beta([1, 1], 1), "
                f"but it has shape {self._shape}"
            )
        return jax.tree.map(lambda x: jnp.broadcast_to(x, self._shape), self)

    def update(self, reward: ArrayLike) -> Self:
        """The belief after one more reward for each mean.

        Agents use `condition` on exact counts instead, which does not drift over long runs.
        """
        reward = jnp.asarray(reward, float)
        return self.condition(Estimates(jnp.ones(()), reward, reward, jnp.zeros(())))

    def check_suits(self, spec: Spec) -> None:
        """Raises ValueError if this cannot be the prior for the arms of `spec`."""
        self.check_arms(spec.actions)

    def check_arms(self, arms: int) -> None:
        if self._shape not in ((), (1,), (arms,)):
            raise ValueError(
                f"the prior has shape {self._shape} but there are {arms} arms; "
                "give each parameter one number, or one for every arm"
            )

    @property
    def _shape(self) -> tuple[int, ...]:
        return jnp.broadcast_shapes(*(jnp.shape(leaf) for leaf in jax.tree.leaves(self)))

    def replace(self, **parameters: Array) -> Self:
        """A copy that skips the constructor's checks, which have no place in the hot loop."""
        return eqx.tree_at(
            lambda belief: [getattr(belief, name) for name in parameters],
            self,
            list(parameters.values()),
        )
