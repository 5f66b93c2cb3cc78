"""The static description of a team: how many agents, what they see and what they can do."""

from dataclasses import dataclass

import jax.numpy as jnp

from popmarl.experience import Observation

SOLO = "player"  # the team's name in the built-in games for one agent


@dataclass(frozen=True)
class Box:
    """Arrays of one shape and type, with every entry between `low` and `high`."""

    shape: tuple[int, ...]
    low: float = -float("inf")
    high: float = float("inf")
    dtype: str = "float32"


@dataclass(frozen=True)
class Discrete:
    """The integers from 0 to `size` - 1."""

    size: int


@dataclass(frozen=True)
class Team:
    """Agents that share one policy. The spaces are those of one agent."""

    name: str
    size: int
    view: Box
    actions: Discrete
    critic_view: Box | None = None

    def blank_observation(self, *axes: int) -> Observation:
        """An observation of the right shapes and types, with the given leading axes."""

        def zeros(space: Box) -> jnp.ndarray:
            return jnp.zeros((*axes, *space.shape), space.dtype)

        return Observation(
            view=zeros(self.view),
            legal=jnp.ones((*axes, self.actions.size), bool),
            active=jnp.ones(axes, bool),
            critic_view=None if self.critic_view is None else zeros(self.critic_view),
        )
