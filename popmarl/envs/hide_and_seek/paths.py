"""How a script finds its way, alone or with an object. Grids are [row, column]."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.envs.hide_and_seek.board import MOVES, among
from popmarl.envs.hide_and_seek.rules import GRAB, STAY, WALK, Rules
from popmarl.envs.hide_and_seek.state import State

NO_WAY = 1000  # the steps to a goal that can't be reached


def steps_to(goal: Array, free: Array, most: int | None = None) -> Array:
    """For each free cell, the length of the shortest walk to the goal, if it is at `most` so long.

    By default that is the length of a walk along two sides of the board.
    """

    def spread(_: Array, steps: Array) -> Array:
        edged = jnp.pad(steps, 1, constant_values=NO_WAY)
        beside = jnp.stack([edged[:-2, 1:-1], edged[2:, 1:-1], edged[1:-1, :-2], edged[1:-1, 2:]])
        return jnp.where(free, jnp.minimum(steps, beside.min(0) + 1), NO_WAY)

    start = jnp.where(goal & free, 0, NO_WAY)
    steps: Array = jax.lax.fori_loop(0, most or sum(goal.shape), spread, start)
    return steps


@dataclass(frozen=True)
class Walker:
    """One agent, which plans as if nobody else were going to move."""

    rules: Rules
    state: State
    here: Array
    side: int
    noise: Array  # [direction] from 0 to 1, which breaks ties and deadlocks

    @property
    def cells(self) -> Array:
        return self.rules.board.cells

    @property
    def beside(self) -> Array:
        """[direction]"""
        return self.here + jnp.array(MOVES)

    @property
    def free(self) -> Array:
        """Where it can walk without climbing."""
        layout, walls = self.state.layout, self.rules.board.holds(self.state.walls, self.cells)
        others = among(self.cells, layout.agents) & (self.cells != self.here)
        return ~walls & ~others & ~among(self.cells, layout.boxes)

    def read(self, grid: Array, cells: Array) -> Array:
        """A grid of steps at these cells, which may lie off the board."""
        return jnp.where(cells[..., None, None] == self.cells, grid, NO_WAY).min((-2, -1))

    def towards(self, steps: Array) -> Array:
        """The walk that lowers these steps, or `STAY`."""
        ahead = self.read(steps, self.beside)
        best = (ahead + self.noise).argmin()
        return jnp.where(ahead.min() < self.read(steps, self.here), WALK + best, STAY)

    def walk_to(self, goal: Array) -> Array:
        return self.towards(steps_to(goal, self.free))

    def step_onto(self, wanted: Array) -> Array:
        """The walk in one of the wanted directions, [direction], or `STAY` if none is open."""
        walls, layout = self.state.walls, self.state.layout
        wanted &= self.rules.can_walk(walls, layout, self.here, self.beside)
        return jnp.where(wanted.any(), WALK + (wanted + self.noise).argmax(), STAY)

    def route(self, thing: Array, goal: Array) -> Array:
        """The steps that the object in the cell `thing` would need to reach the goal."""
        layout = self.state.layout
        in_the_way = among(self.cells, layout.objects) | among(self.cells, self.state.doors) & ~goal
        return steps_to(goal, self.free & ~in_the_way | (self.cells == thing))

    def haul(self, thing: Array, goal: Array, within: Array) -> Array:
        """Push or pull the object in the cell `thing` to the goal, without leaving `within`."""
        layout, route = self.state.layout, self.route(thing, goal)
        left, moves = self.read(route, thing), jnp.array(MOVES)

        def merit(direction: Array) -> Array:
            """Lower for a grab-move that leaves the agent ready for the next one."""
            there, objects = self.rules.move(
                self.state, layout, self.here, GRAB + direction, jnp.int32(self.side)
            )
            moved = jnp.where(layout.objects == thing, objects, 0).sum()
            helps = (self.read(route, moved) < left) & (within & (self.cells == there)).any()
            ready = jnp.minimum(self.read(route, there), self.read(route, 2 * moved - there))
            return jnp.where(helps, jnp.minimum(ready, NO_WAY - 1), NO_WAY)

        merits = jax.vmap(merit)(jnp.arange(len(MOVES)))
        closer = self.read(route, thing + moves) < left
        pulls, pushes = (jnp.where(closer, thing + x * moves, self.here) for x in (1, -1))
        stands = among(self.cells, jnp.append(pulls, pushes)) & within & (self.cells != self.here)
        stands &= ~among(self.cells, layout.ramps)  # from which nothing can be grabbed
        grab = GRAB + (merits + self.noise).argmin()
        return jnp.where(merits.min() < NO_WAY, grab, self.walk_to(stands))
