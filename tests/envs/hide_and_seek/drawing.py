"""Boards drawn as text, with rows separated by spaces.

    .  floor     #  wall      r  ramp      b  box, locked by: h hiders, s seekers
    H  hider     S  seeker    R  hider on the ramp    Z  seeker on the ramp
    W  hider on a wall        M  seeker on a wall

Under the courtyard's rules there are also:

    +  door      c  crate     k  crate locked by hiders   l  ramp locked by hiders
    D  box locked by hiders, in a door      L  seeker on a ramp that is locked by hiders
    B  seeker on a box        C  seeker on a crate        K  seeker on a crate locked by hiders

Things are numbered in reading order. A drawing is the top left corner of an 8 by 8 board. A team
that it leaves out gets one agent in the far corner.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from popmarl.envs.hide_and_seek.board import STRIDE, Board
from popmarl.envs.hide_and_seek.rules import GRAB, LOCK, STAY, WALK, Rules
from popmarl.envs.hide_and_seek.state import HIDERS, SEEKERS, UNLOCKED, Layout, starting
from popmarl.envs.hide_and_seek.surfing import SurfingRules

SIZE = 8
PREPARATION, SEEKING = 2, 3
DIRECTIONS = ["up", "down", "left", "right"]
ACTIONS = {"stay": STAY, "lock": LOCK}
ACTIONS |= {name: WALK + i for i, name in enumerate(DIRECTIONS)}
ACTIONS |= {f"grab {name}": GRAB + i for i, name in enumerate(DIRECTIONS)}
ACTIONS |= {f"{name} and lock": x + LOCK for name, x in ACTIONS.items() if x < LOCK}
LOCKS = {"b": UNLOCKED, "h": HIDERS, "s": SEEKERS}


def read(drawing, time=PREPARATION):
    marks = {(r, c): m for r, row in enumerate(drawing.split()) for c, m in enumerate(row)}

    def cells(letters):
        return [r * STRIDE + c for (r, c), mark in marks.items() if mark in letters]

    walls = np.zeros((SIZE, SIZE), bool)
    for place, mark in marks.items():
        walls[place] = mark in "#WM"
    hiders, seekers = cells("HRW") or [7 * STRIDE + 6], cells("SZM") or [7 * STRIDE + 7]
    locks = [LOCKS[mark] for mark in marks.values() if mark in LOCKS]
    parts = (hiders + seekers, cells(LOCKS), locks, cells("rRZ"))
    layout = Layout(*(jnp.array(part, jnp.int32) for part in parts))
    rules = Rules(Board(SIZE, SIZE), len(hiders), len(seekers), PREPARATION, SEEKING)
    doors = jnp.array([3 * STRIDE + 1, 2 * STRIDE + 3])
    state = starting(rules.board.pack(walls), doors, layout.agents, layout.boxes, layout.ramps)
    return rules, state._replace(layout=layout, prepared=layout, time=jnp.int32(time))


def write(rules, state, like):
    """The state as a drawing of the same extent as `like`."""
    agents, boxes, locks, ramps = (part.tolist() for part in state.layout[:4])
    walls = np.asarray(rules.board.holds(state.walls, rules.board.cells))

    def mark(row, column):
        cell, wall = row * STRIDE + column, walls[row, column]
        if cell in agents:
            letters = "HRW" if agents.index(cell) < rules.hiders else "SZM"
            return letters[2 if wall else cell in ramps]
        if cell in boxes:
            return "bhs"[locks[boxes.index(cell)]]
        return "r" if cell in ramps else "#" if wall else "."

    return " ".join(
        "".join(mark(r, c) for c in range(len(row))) for r, row in enumerate(like.split())
    )


@functools.cache
def _compiled(rules):
    return jax.jit(rules.advance)


def advance(rules, state, *actions, places=None):
    """One step. Agents without an action stay."""
    count = rules.hiders + rules.seekers
    numbers = [ACTIONS[name] for name in actions] + [STAY] * (count - len(actions))
    return _compiled(rules)(state, jnp.array(numbers), jnp.array(places or range(count)))


def read_courtyard(drawing, time=PREPARATION, **options):
    marks = {r * STRIDE + c: m for r, row in enumerate(drawing.split()) for c, m in enumerate(row)}

    def cells(letters):
        return [cell for cell, mark in marks.items() if mark in letters]

    hiders, seekers = cells("HRW") or [7 * STRIDE + 6], cells("SZMLBCK") or [7 * STRIDE + 7]
    crates, ramps = cells("ckCK"), cells("rRZlL")
    boxes = cells("bhsDB") + crates
    locks, ramp_locks = (
        [HIDERS if marks[x] in "hDkKlL" else SEEKERS * (marks[x] == "s") for x in things]
        for things in (boxes, ramps)
    )
    sizes = (len(hiders), len(seekers), PREPARATION, SEEKING)
    rules = SurfingRules(Board(SIZE, SIZE), *sizes, crates=len(crates), **options)
    parts = (hiders + seekers, boxes, locks, ramps, ramp_locks, cells("+D"))
    *parts, doors = (jnp.array(part, jnp.int32) for part in parts)
    layout, walls = Layout(*parts), rules.board.pack(np.isin(rules.board.cells, cells("#WM")))
    state = rules.start(starting(walls, doors, layout.agents, layout.boxes, layout.ramps))
    return rules, state._replace(layout=layout, prepared=layout, time=jnp.int32(time))
