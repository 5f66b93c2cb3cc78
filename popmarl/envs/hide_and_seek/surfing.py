"""What the courtyard adds to the rules: crates, and boxes to climb and ride."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from popmarl.envs.hide_and_seek.board import FAR_AWAY, adjacent, among
from popmarl.envs.hide_and_seek.rules import LockingRules, Rules, is_box, move_of
from popmarl.envs.hide_and_seek.state import HIDERS, Layout, State, Surfing

ROOM = 3  # the side of the courtyard's room. Its walls lie in the row and column of this number.


@dataclass(frozen=True)
class SurfingRules(LockingRules):
    crates: int = 0  # the last of the boxes, which are too wide for a door
    no_riding: bool = False
    no_ramp_locks: bool = False
    no_crate_locks: bool = False

    def start(self, state: State) -> State:
        nobody = jnp.zeros(self.seekers, bool)
        return super().start(state)._replace(surfing=Surfing(nobody, nobody, jnp.bool(False)))

    def is_crate(self, layout: Layout) -> np.ndarray:
        """[object]"""
        return np.repeat([False, True], [len(layout.objects) - self.crates, self.crates])

    def can_walk(self, walls: Array, layout: Layout, here: Array, ahead: Array) -> Array:
        """A ramp or a box leads onto a wall. A ramp, a box or a wall leads onto a box."""
        on_object = among(here, layout.objects)
        raised = on_object | self.board.holds(walls, here)
        return (
            self._vacant(layout, ahead)
            & (on_object | ~self.board.holds(walls, ahead))
            & (raised | ~among(ahead, layout.boxes))
        )

    def move(
        self, state: State, layout: Layout, here: Array, action: Array, side: Array
    ) -> tuple[Array, Array]:
        """An agent on a box takes it along where it can, and otherwise steps off."""
        there, objects = super().move(state, layout, here, action, side)
        rideable = is_box(layout) & (not self.no_riding) & self._yields_to(layout, side)
        ahead = here + move_of(action)
        ridden = rideable & (layout.objects == here) & self._has_room(state, layout, ahead)
        return there, jnp.where(ridden, ahead, objects)

    def _lockable(self, layout: Layout) -> np.ndarray:
        boxes = super()._lockable(layout) & ~(self.is_crate(layout) & self.no_crate_locks)
        return np.where(is_box(layout), boxes, not self.no_ramp_locks)

    def _fits(self, state: State, layout: Layout, cell: Array) -> Array:
        """Ramps and crates are too wide for a door."""
        narrow = jnp.asarray(is_box(layout) & ~self.is_crate(layout))
        return narrow | ~among(cell, state.doors)

    def _obstacles(self, state: State, viewer: Array) -> Array:
        """From a wall, boxes hide nothing."""
        on_wall = self.board.holds(state.walls, viewer)[..., None]
        return jnp.where(on_wall, state.walls, super()._obstacles(state, viewer))

    def _record(self, before: Layout, state: State) -> State:
        assert state.surfing is not None
        after, surfing = state.layout, state.surfing
        was, now = before.agents[self.hiders :], after.agents[self.hiders :]
        stood, stands = was[:, None] == before.boxes, now[:, None] == after.boxes  # [seeker, box]
        from_ramp, on_box = among(was, before.ramps), stands.any(1)
        rides = (stood & stands).any(1) & (was != now)
        on_barrier = is_barrier(self, state, now)

        mounted = on_box & (from_ramp | surfing.mounted)
        landed = surfing.landed | (surfing.rode & on_barrier).any()
        return state._replace(
            seeker_climbed=state.seeker_climbed | (from_ramp & on_barrier).any(),
            surfing=Surfing(mounted, mounted & (rides | surfing.rode), landed),
        )


def is_barrier(rules: Rules, state: State, cells: Array) -> Array:
    """Whether each cell holds a wall or a barricade.

    A barricade is a box that the hiders have locked, in a door or beside one of them. The second
    kind makes a fort outside the room.
    """
    layout = state.layout
    shelters = adjacent(layout.boxes[:, None], layout.agents[: rules.hiders]).any(1)
    barricades = (layout.locks == HIDERS) & (among(layout.boxes, state.doors) | shelters)
    return rules.board.holds(state.walls, cells) | among(
        cells, jnp.where(barricades, layout.boxes, FAR_AWAY)
    )
