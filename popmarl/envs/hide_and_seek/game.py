"""What every map of hide-and-seek shares: the teams, the step, the result and the pictures."""

import abc
from collections.abc import Mapping
from typing import Annotated, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from popmarl.core.experience import Observation
from popmarl.core.field_types import Whole
from popmarl.envs.hide_and_seek import console, picture, scripts, statistics
from popmarl.envs.hide_and_seek.board import column_of, present, row_of
from popmarl.envs.hide_and_seek.rules import Rules
from popmarl.envs.hide_and_seek.state import HIDERS, SEEKERS, State
from popmarl.envs.protocol import Env, Step, rules_in_32_bits
from popmarl.envs.timing import Timing
from popmarl.spaces.teams import Box, Discrete, Team

SIDES = {"hiders": HIDERS, "seekers": SEEKERS}
MAX_THINGS = 8  # of each kind; the compiled program grows with their square
_MAX_PHASE = 10_000

PreparationSteps: TypeAlias = Annotated[Whole, Field(ge=0, le=_MAX_PHASE)]
SeekingSteps: TypeAlias = Annotated[Whole, Field(ge=1, le=_MAX_PHASE)]


@rules_in_32_bits
class HideAndSeek(Env, abc.ABC):
    """A map adds `reset` and `statistics`, and says what its agents see.

    A subclass of a map may override `rewards`, `views` and `statistics`, and keeps its `timing`.
    """

    symmetric = False
    shipped_pair = "ramp_defence"
    minor_statistics = statistics.HANDLING

    @property
    @abc.abstractmethod
    def rules(self) -> Rules: ...

    @property
    @abc.abstractmethod
    def view(self) -> Box: ...

    @abc.abstractmethod
    def views(self, state: State, side: int) -> tuple[Array, Array]:
        """One side's views, and its critic's, which hide nothing. Both are [agent, feature]."""

    @property
    def teams(self) -> tuple[Team, ...]:  # type: ignore[override]
        sizes = zip(SIDES, (self.rules.hiders, self.rules.seekers), strict=True)
        actions = Discrete(self.rules.num_actions)
        return tuple(Team(*team, self.view, actions, self.view) for team in sizes)

    @property
    def timing(self) -> Timing:  # type: ignore[override]
        waits = {"seekers": self.rules.preparation_steps}
        return Timing(self.rules.episode_length, time_limit=None, stays_active=True, waits=waits)

    def observe(self, state: State) -> dict[str, Observation]:
        rules, observations = self.rules, {}
        for name, side in SIDES.items():
            view, critic_view = self.views(state, side)
            legal = jnp.ones((len(view), rules.num_actions), bool)
            active = rules.active(state)[rules.sides == side]
            observations[name] = Observation(view, legal, active, critic_view)
        return observations

    def step(self, state: State, actions: Mapping[str, Array], key: Array) -> Step:
        rules = self.rules
        everyone = jnp.concatenate([jnp.asarray(actions[name]) for name in SIDES])
        after, reward = rules.advance(state, everyone, rules.draw_order(key))
        rewards = self.rewards(state, after, reward)
        # The horizon is part of the game, and the clock is in the view: a termination.
        return Step(after, rewards, after.time >= rules.episode_length, jnp.bool(False))

    def rewards(self, before: State, after: State, hidden: Array, /) -> dict[str, Array]:
        """By team, [agent]. `hidden` is 1 if no hider is seen, -1 if one is, and 0 in preparation.

        Absent agents are paid too, so that a team's mean is the reward of those who play.
        """
        rules = self.rules
        return {
            "hiders": jnp.full(rules.hiders, hidden),
            "seekers": jnp.full(rules.seekers, -hidden),
        }

    def outcome(self, state: State) -> Array:
        """Hiders win by staying hidden for more than half of the seeking steps."""
        return (1.0 + jnp.sign(2 * state.hidden_steps - self.rules.seeking_steps)) / 2

    def table_columns(self, state: State) -> dict[str, dict[str, Array]]:
        """`x` is the column, and `y` the row. Both are NaN for what is absent."""

        def coordinates(cells: Array) -> Array:
            return jnp.where(present(cells), jnp.stack([column_of(cells), row_of(cells)]), jnp.nan)

        layout, rules = state.layout, self.rules
        owners = (layout.object_locks == HIDERS).astype(jnp.int32) - (
            layout.object_locks == SEEKERS
        )
        things = coordinates(layout.agents), coordinates(layout.objects)
        return statistics.columns(
            rules.hiders, len(layout.ramps), *things, owners, rules.sight(state)
        )

    def scripted(self, state: State, key: Array) -> dict[str, Array]:
        rules = self.rules
        return {"hiders": scripts.flee(rules, state), "seekers": scripts.chase(rules, state, key)}

    def keyboard_controls(self, team: str) -> console.Keys:
        return console.Keys(self.rules, SIDES[team])

    def render(self, state: State, height: int = picture.HEIGHT, legend: bool = True) -> np.ndarray:
        return picture.draw(self.rules, state, height, legend)
