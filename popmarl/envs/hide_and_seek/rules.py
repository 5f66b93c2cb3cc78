"""The rules of hide-and-seek on a grid: moving, climbing, grabbing, locking and seeing.

**Actions.** All agents choose at the same time. The actions are then applied one at a time, in a
new random order each step. A blocked move does nothing. *Adjacent* means sharing a side.

- 0: stay.
- 1 to 4: walk one cell up, down, left or right. The map's edge, walls, boxes and agents block the
  move. An agent can stand on a ramp.
- 5 to 8: grab-move, in the same directions. If an object is ahead, the agent pushes it onto the
  empty floor beyond, and follows it. Otherwise it walks, and pulls one adjacent object into the
  cell that it left. The object behind it has priority, then a ramp, then the first box. For an
  agent on a ramp or a wall, a grab-move is a plain walk.
- 9: lock every adjacent unlocked box for the agent's team.

**Objects.** A box that one team has locked can't be moved by the other, and moving a box unlocks
it. Boxes can't be climbed. A ramp can't be locked, and can't be moved while an agent stands on it.
From a ramp, an agent may walk onto an adjacent wall. From a wall, it may step down onto any
adjacent floor cell, but it can't walk along the wall.

**The lock switch.** In the courtyard, and in rooms with `ramp_locks`, there are 18 actions: 0 to 8
as above, and 9 to 17 for the same moves with the switch on. After such a move, the agent locks
every adjacent unlocked object for its team, ramps included. The other team can't move a locked
ramp, but can still climb it.

**Sight.** Agents see at any range, and in all directions unless the game has a `cone`. Two agents
see each other unless the line between the centres of their cells touches another cell that holds
a wall or a box. Touching a corner is enough to block sight.

**Reward.** After each seeking step, every hider gets +1 if no seeker sees any hider, and −1
otherwise. The seekers get the opposite. For the league's payoff table, the hiders win if they were
hidden for more than half of the seeking steps. Exactly half is a tie.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from popmarl.arrays.batching import reduce_few
from popmarl.arrays.trees import select
from popmarl.arrays.tuning import for_gpu
from popmarl.envs.hide_and_seek.board import (
    MOVES,
    Board,
    adjacent,
    among,
    column_of,
    present,
    row_and_column,
    row_of,
)
from popmarl.envs.hide_and_seek.state import HIDERS, SEEKERS, UNLOCKED, Layout, State

# Actions: stay, four walks, four grab-moves, lock. Directions are in the order of MOVES.
# Where locking is a switch, LOCK is added to any of the nine actions before it.
STAY, WALK, GRAB, LOCK = 0, 1, 5, 9
ALL_ROUND = 360  # degrees
_SLACK = 1e-4  # so that a cell on the very edge of a cone is in it


@dataclass(frozen=True)
class Rules:
    board: Board
    hiders: int
    seekers: int
    preparation_steps: int
    seeking_steps: int
    fixed_boxes: bool = False  # nobody can move or lock them
    cone: int = ALL_ROUND  # of vision, about the way that an agent faces
    hidden_objects: bool = False  # agents know of boxes and ramps only while they see them

    num_actions: ClassVar[int] = LOCK + 1

    @property
    def episode_length(self) -> int:
        return self.preparation_steps + self.seeking_steps

    @property
    def sides(self) -> np.ndarray:
        """HIDERS or SEEKERS, [agent]."""
        return np.repeat(np.array([HIDERS, SEEKERS], np.int32), [self.hiders, self.seekers])

    def start(self, state: State) -> State:
        """A first state, with any parts that only these rules need."""
        return state

    def seeking(self, state: State) -> Array:
        """Whether the next step belongs to the seeking phase."""
        return state.time >= self.preparation_steps

    def active(self, state: State) -> Array:
        """Who may act, [agent]: seekers are frozen during preparation."""
        awake: Array = self.seeking(state) | (self.sides == HIDERS)
        return present(state.layout.agents) & awake

    def draw_order(self, key: Array) -> Array:
        """A random order of the agents: each one's place in it, [agent]."""
        count = self.hiders + self.seekers
        # The low bits hold the agent's number, so that no two tickets are equal.
        tickets = jax.random.bits(key, (count,)) << 8 | jnp.arange(count, dtype=jnp.uint32)
        return sum((ticket < tickets for ticket in tickets), start=jnp.zeros(count, jnp.int32))

    def advance(self, state: State, actions: Array, places: Array) -> tuple[State, Array]:
        """One step, with `actions` applied in the order of `places`. Gives a hider's reward."""
        actions = jnp.where(self.active(state), actions, STAY)

        def take_turn(place: Array, layout: Layout) -> Layout:
            return self._act(state, layout, places == place, actions)

        layout = jax.lax.fori_loop(0, len(places), take_turn, state.layout, unroll=for_gpu())
        state = self._record(state.layout, state._replace(layout=layout))
        if state.facing is not None:  # a move turns an agent, even if it is blocked
            moves = move_of(actions)
            state = state._replace(facing=jnp.where(moves == 0, state.facing, moves))
        unseen = ~_any(self.sight(state)[self.hiders :, : self.hiders].ravel())
        seeking = self.seeking(state)
        state = state._replace(
            time=state.time + 1,
            prepared=select(seeking, state.prepared, layout),
            hidden_steps=state.hidden_steps + (seeking & unseen),
        )
        return state, jnp.where(seeking, jnp.where(unseen, 1.0, -1.0), 0.0).astype(jnp.float32)

    def sight(self, state: State) -> Array:
        """Who sees whom, [viewer, agent]."""
        return self.sees(state, np.arange(len(self.sides))[:, None], state.layout.agents)

    def sees(self, state: State, viewers: np.ndarray, cells: Array) -> Array:
        """Whether the agents of these numbers see these cells."""
        here = state.layout.agents[viewers]
        obstacles = self._obstacles(state, here)
        seen = present(here) & present(cells) & self.board.clear_between(here, cells, obstacles)
        if state.facing is None:
            return seen
        down, right = row_and_column(state.facing[viewers])
        rows, columns = row_of(cells) - row_of(here), column_of(cells) - column_of(here)
        edge = jnp.hypot(rows, columns) * math.cos(math.radians(self.cone / 2))
        return seen & (down * rows + right * columns >= edge - _SLACK)

    def can_walk(self, walls: Array, layout: Layout, here: Array, ahead: Array) -> Array:
        """Boxes, agents and the edge stop a walk. So does a wall, except from a ramp."""
        passable = among(here, layout.ramps) | ~self.board.holds(walls, ahead)
        return self._vacant(layout, ahead) & ~among(ahead, layout.boxes) & passable

    def _act(self, state: State, layout: Layout, mover: Array, actions: Array) -> Layout:
        """Apply the action of the one agent that `mover`, [agent], marks."""
        here, action, side = (_pick(mover, x) for x in (layout.agents, actions, self.sides))
        there, objects = self.move(state, layout, here, _without_lock(action), side)
        locks = jnp.where(objects == layout.objects, layout.object_locks, UNLOCKED)
        locking = (action >= LOCK) & adjacent(objects, there) & self._lockable(layout)
        locks = jnp.where(locking & (locks == UNLOCKED), side, locks)

        (ramps, boxes), (ramp_locks, locks) = (
            jnp.split(x, [len(layout.ramps)]) for x in (objects, locks)
        )
        agents = jnp.where(mover, there, layout.agents)
        return Layout(
            agents, boxes, locks, ramps, None if layout.ramp_locks is None else ramp_locks
        )

    def move(
        self, state: State, layout: Layout, here: Array, action: Array, side: Array
    ) -> tuple[Array, Array]:
        """Where a walk or a grab-move leaves the agent, and the objects, [object]."""
        move, objects = move_of(action), layout.objects
        ahead = here + move
        movable = self._yields_to(layout, side) & ~among(objects, layout.agents)

        raised = among(here, objects) | self.board.holds(state.walls, here)
        grabs = (action >= GRAB) & ~raised
        pushes = grabs & among(ahead, objects)
        pushed = pushes & movable & (objects == ahead) & self._has_room(state, layout, ahead + move)
        walks = ~pushes & self.can_walk(state.walls, layout, here, ahead)
        followers = movable & self._fits(state, layout, here)
        pulled = grabs & walks & _first_to_follow(objects, followers, here, move)

        objects = jnp.where(pushed, ahead + move, jnp.where(pulled, here, objects))
        return jnp.where(walks | _any(pushed), ahead, here), objects

    def _yields_to(self, layout: Layout, side: Array) -> Array:
        """[object]: whether its lock lets this side move it."""
        locks = layout.object_locks
        fixed = jnp.asarray(is_box(layout) & self.fixed_boxes)
        return ((locks == UNLOCKED) | (locks == side)) & ~fixed

    def _lockable(self, layout: Layout) -> np.ndarray:
        """[object]"""
        return np.where(is_box(layout), not self.fixed_boxes, False)

    def _fits(self, state: State, layout: Layout, cell: Array) -> Array:
        """[object]: whether it is narrow enough for this cell."""
        return jnp.ones(layout.objects.shape, bool)

    def _has_room(self, state: State, layout: Layout, cell: Array) -> Array:
        """[object]: whether `cell` is floor with nothing on it, where the object fits."""
        floor = self._vacant(layout, cell) & ~self.board.holds(state.walls, cell)
        return floor & ~among(cell, layout.objects) & self._fits(state, layout, cell)

    def _vacant(self, layout: Layout, cell: Array) -> Array:
        """Whether `cell` is on the board, and holds no agent."""
        return self.board.inside(cell) & ~among(cell, layout.agents)

    def _obstacles(self, state: State, viewer: Array) -> Array:
        """The cell set that blocks the view from a cell: walls and boxes."""
        return self.board.add(state.walls, state.layout.boxes)

    def _record(self, before: Layout, state: State) -> State:
        """Note for the statistics how the seekers climbed in the step that led to `state`."""
        # The ramp is the only way up, so a seeker on a wall has used it.
        on_wall = self.board.holds(state.walls, state.layout.agents[self.hiders :])
        return state._replace(seeker_climbed=state.seeker_climbed | _any(on_wall))


@dataclass(frozen=True)
class LockingRules(Rules):
    """Locking is a switch that goes with any move, and it locks ramps too."""

    num_actions: ClassVar[int] = 2 * LOCK

    def start(self, state: State) -> State:
        layout = state.layout._replace(ramp_locks=jnp.zeros_like(state.layout.ramps))
        return state._replace(layout=layout, prepared=layout)

    def _lockable(self, layout: Layout) -> np.ndarray:
        return np.where(is_box(layout), super()._lockable(layout), True)


def is_box(layout: Layout) -> np.ndarray:
    """[object]"""
    return np.repeat([False, True], [len(layout.ramps), len(layout.boxes)])


def move_of(action: Array) -> Array:
    """What a walk or a grab-move adds to a cell; 0 for the other actions."""
    move = jnp.zeros_like(action)
    for direction, step in enumerate(MOVES):
        move = jnp.where((action == WALK + direction) | (action == GRAB + direction), step, move)
    return move


def _without_lock(action: Array) -> Array:
    return jnp.where(action >= LOCK, action - LOCK, action)


def _pick(marked: Array, values: Array | np.ndarray) -> Array:
    """The one marked value. Under `vmap` this is much faster than indexing."""
    return reduce_few(jnp.add, jnp.where(marked, values, 0))


def _any(flags: Array) -> Array:
    return reduce_few(jnp.logical_or, flags)


def _first_to_follow(objects: Array, movable: Array, here: Array, move: Array) -> Array:
    """[object]: the adjacent movable object directly behind, or else the first in order."""
    if not (never := len(objects)):
        return movable
    priority = jnp.where(objects == here - move, -1, jnp.arange(never))
    priority = jnp.where(movable & adjacent(objects, here), priority, never)
    return (priority < never) & (priority == reduce_few(jnp.minimum, priority))
