"""A scripted player for each of the courtyard's strategies. They know where everything is.

They play no part in training. They show what each strategy looks like, and what beats it.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.envs.hide_and_seek import levels, scripts
from popmarl.envs.hide_and_seek.board import FAR_AWAY, MOVES, adjacent, among, distance, present
from popmarl.envs.hide_and_seek.paths import NO_WAY, Walker, steps_to
from popmarl.envs.hide_and_seek.rules import GRAB, LOCK, STAY, WALK, is_box, move_of
from popmarl.envs.hide_and_seek.state import HIDERS, SEEKERS, State
from popmarl.envs.hide_and_seek.surfing import ROOM, SurfingRules
from popmarl.envs.protocol import ScriptedPlayer

Strategy: TypeAlias = Callable[[Walker], Array]

_INWARDS = MOVES[0], MOVES[2]  # up through the first door, and left through the second
_BUILDING_STEPS = 4  # that a hider keeps in hand, to close a door once it is back in the room


def _hide(rules: SurfingRules, to_lock: Array, me: Walker) -> Array:
    """Lock the objects `to_lock`, [object], while there is time. Then go in, and shut the doors."""
    layout, room = me.state.layout, levels.ring(rules.board) < ROOM
    hiders = layout.agents[: rules.hiders]
    loose = to_lock & present(layout.objects) & (layout.object_locks != HIDERS)
    gaps = distance(layout.objects[:, None], hiders)
    mine = loose & (distance(layout.objects, me.here) == gaps.min(1))
    mine = jnp.where(~mine.any() & (loose.sum() > 2), loose, mine)
    beside_mine = adjacent(me.cells[..., None], jnp.where(mine, layout.objects, FAR_AWAY)).any(-1)

    fronts = me.state.doors + jnp.array(_INWARDS)
    gives_way = among(fronts, layout.boxes) & ~among(fronts + jnp.array(_INWARDS), layout.boxes)
    home = steps_to(room, me.free | among(me.cells, jnp.where(gives_way, fronts, FAR_AWAY)))
    errand, homewards = steps_to(beside_mine, me.free), me.towards(home)
    homewards += (GRAB - WALK) * among(me.here + move_of(homewards), layout.boxes)
    in_hand = rules.preparation_steps - me.state.time - me.read(home, me.here)
    busy = (me.read(errand, me.here) < NO_WAY) & (in_hand > _BUILDING_STEPS)
    action = jnp.select(
        [busy, me.read(home, me.here) > 0],
        [me.towards(errand), homewards],
        _shut_doors(rules, room, me),
    )
    wanted = jnp.append(jnp.where(loose, layout.objects, FAR_AWAY), me.state.doors)
    return action + LOCK * adjacent(me.here + move_of(action), wanted).any()


def _shut_doors(rules: SurfingRules, room: Array, me: Walker) -> Array:
    """Push a box into each door, but keep one open for hiders who are still outside."""
    layout, doors = me.state.layout, me.state.doors
    hiders, boxes = layout.agents[: rules.hiders], layout.boxes[: len(doors)]
    indoors = (room & (me.cells == hiders[:, None, None])).any((1, 2))
    open_doors, spare = ~among(doors, boxes), ~among(boxes, doors)
    entrance = jnp.where(open_doors, (distance(doors[:, None], hiders) * ~indoors).sum(1), NO_WAY)
    to_shut = open_doors & (indoors.all() | (jnp.arange(len(doors)) != entrance.argmin()))
    crosswise = distance(boxes[::-1], doors).sum() < distance(boxes, doors).sum()
    crosswise = jnp.where(spare.all(), crosswise, (spare != open_doors).any())
    boxes = jnp.where(crosswise, boxes[::-1], boxes)  # [door]

    # The nearest pair of a hider and a box gets to work first, and then the nearest of the rest.
    gaps = jnp.where(to_shut[:, None] & indoors, distance(boxes[:, None], hiders), NO_WAY)
    job = jnp.zeros(len(doors), bool)
    for _ in doors:
        pair = (jnp.arange(gaps.size) == gaps.argmin()).reshape(gaps.shape) & (gaps < NO_WAY)
        job |= (pair & (hiders == me.here)).any(1)
        gaps = jnp.where(pair.any(0) | pair.any(1)[:, None], NO_WAY, gaps)
    work = me.haul(boxes[job.argmax()], me.cells == doors[job.argmax()], room)

    in_the_way = adjacent(me.cells[..., None], jnp.append(doors, boxes)).any(-1)
    aside = me.walk_to(room & ~in_the_way)
    stumble = me.step_onto((room & (me.cells == me.beside[:, None, None])).any((1, 2)))
    stuck = to_shut.any() & (jnp.where(job.any(), work, aside) == STAY) & (me.noise[0] < 0.5)
    return jnp.select([stuck, job.any(), open_doors.any()], [stumble, work, aside], STAY)


def _drag_ramp(rules: SurfingRules, me: Walker) -> Array:
    """Take the ramp to the wall, and walk up it."""
    (ramp,), landings = me.state.layout.ramps, _landings(rules, me)
    in_place = (landings & (me.cells == ramp)).any()
    return jnp.where(
        in_place, me.walk_to(me.cells == ramp), me.haul(ramp, landings, jnp.bool(True))
    )


def _surf(rules: SurfingRules, me: Walker) -> Array:
    """Bring a loose box to the ramp, climb onto it, and ride it to the wall."""
    layout = me.state.layout
    (ramp,), outside = layout.ramps, levels.ring(rules.board) > ROOM
    in_yard = (outside & (me.cells == layout.boxes[:, None, None])).any((1, 2))
    loose = jnp.where(in_yard & (layout.locks != HIDERS), layout.boxes, FAR_AWAY)
    nearest = loose[jnp.where(present(loose), distance(loose, ramp), NO_WAY).argmin()]
    to_ramp = adjacent(me.cells, ramp) & ~among(me.cells, layout.boxes)
    return jnp.select(
        [among(me.here, layout.boxes), ~adjacent(nearest, ramp), me.here == ramp],
        [
            me.towards(me.route(me.here, _landings(rules, me))),
            me.haul(nearest, to_ramp, jnp.bool(True)),
            me.step_onto(me.beside == nearest),
        ],
        me.walk_to(me.cells == ramp),
    )


def _landings(rules: SurfingRules, me: Walker) -> Array:
    """The cells from which one step leads onto the wall, and one more into the room."""
    walls = me.state.walls
    ring = levels.ring(rules.board)
    below, right = (
        rules.board.holds(walls, me.cells + move) & (jnp.indices(ring.shape)[axis] < ROOM)
        for move, axis in zip(_INWARDS, (1, 0), strict=True)
    )
    return (ring == ROOM + 1) & (below | right)


def _seek(
    rules: SurfingRules, break_in: Callable[[SurfingRules, Walker], Array], me: Walker
) -> Array:
    """Walk to the hiders if there is a way. If not, the seeker nearest the ramp breaks in."""
    layout, walls = me.state.layout, me.state.walls
    hiders, seekers = jnp.split(layout.agents, [rules.hiders])
    way = steps_to(adjacent(me.cells[..., None], hiders).any(-1), me.free)
    on_wall = rules.board.holds(walls, me.here)
    at_wall = among(me.here, layout.objects) & (_landings(rules, me) & (me.cells == me.here)).any()
    raised = among(seekers, layout.boxes) | rules.board.holds(walls, seekers)
    climber = seekers[jnp.where(raised, -1, distance(seekers, layout.ramps)).argmin()]
    sees = rules.sight(me.state)[rules.hiders :, : rules.hiders].any()
    return jnp.select(
        [on_wall, at_wall, me.read(way, me.here) < NO_WAY, (me.here == climber) & ~sees],
        [
            me.step_onto(~sees & (me.beside < me.here)),  # up or left, where the room lies
            me.step_onto(rules.board.holds(walls, me.beside)),
            me.towards(way),
            break_in(rules, me),
        ],
        STAY,
    )


def players(rules: SurfingRules) -> dict[str, ScriptedPlayer]:
    """For each phase, both teams: one with the new strategy, and one with that which it answers."""

    def play(
        locks: tuple[bool, bool] | None,
        break_in: Callable[[SurfingRules, Walker], Array] | None,
        state: State,
        key: Array,
    ) -> dict[str, Array]:
        noise = jax.random.uniform(key, (len(rules.sides), len(MOVES)))

        def team(side: int, strategy: Strategy) -> Array:
            own = rules.sides == side
            return jax.vmap(lambda here, noise: strategy(Walker(rules, state, here, side, noise)))(
                state.layout.agents[own], noise[own]
            )

        actions = {
            "hiders": scripts.flee(rules, state),
            "seekers": scripts.chase(rules, state, key),
        }
        if locks:
            ramp, crates = locks
            to_lock = ramp & ~is_box(state.layout) | crates & rules.is_crate(state.layout)
            actions["hiders"] = team(HIDERS, functools.partial(_hide, rules, to_lock))
        if break_in:
            actions["seekers"] = team(SEEKERS, functools.partial(_seek, rules, break_in))
        return actions

    phases = {  # whether the hiders lock the ramp and the crates, and how the seekers break in
        "chase": (None, None),
        "fort": ((False, False), None),
        "ramp_use": ((False, False), _drag_ramp),
        "ramp_defence": ((True, False), _drag_ramp),
        "box_surfing": ((True, False), _surf),
        "surf_defence": ((True, True), _surf),
    }
    return {name: functools.partial(play, *roles) for name, roles in phases.items()}
