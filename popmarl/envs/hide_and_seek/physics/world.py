"""What there is in the world, and how large it is. Time is in steps."""

from typing import NamedTuple

from jax import Array

RADIUS = 0.25  # of an agent, which is a ball
EYES = 2 * RADIUS  # their height above its lowest point
BOX, RAMP = 0.4, 0.55  # half of a side
HEIGHT, WALL_HEIGHT = 0.6, 0.95  # the first is that of boxes and the ramp
SLOPE = 0.4  # the width of the ramp's four sloping sides
ROOM, WALL, DOOR = 2.5, 0.3, 0.7  # a door is too narrow for any object
REACH = 0.25  # less than a wall is thick, so nothing can be reached through one
LEDGE = HEIGHT / 2  # an agent at least this high up gets on top of what it meets
SLOP = 0.02  # the deepest that an agent is ever pressed into a solid
ROOM_BOXES = 2

HIDERS, UNLOCKED, SEEKERS = 1, 0, -1  # who has locked an object


class Blocks(NamedTuple):
    """Things with upright sides, which lie along the axes: [xy, block]."""

    centre: Array
    half: Array  # of each side


class Bodies(NamedTuple):
    """All that changes. The hiders come first, and the objects are the ramp, boxes and crates."""

    agents: Array  # [xy, agent]
    agent_velocities: Array
    headings: Array  # [xy, agent], of length 1
    heights: Array  # [agent], of its lowest point
    objects: Array  # [xy, object]
    object_velocities: Array
    locks: Array  # [object]


class Level(NamedTuple):
    walls: Blocks
    doors: Array  # [xy, door]
    is_open: Array  # [door]. One of the two may be walled up.
    origins: Array  # [xy, object]: where each began


class Climbs(NamedTuple):
    """What the seekers have done off the floor."""

    ridden: Array  # [seeker]: how far it has ridden boxes, since it left the floor
    across: Array  # [seeker] bool: it has been on a barrier since then
    by_ramp: Array  # bool: a seeker got onto a barrier without a ride
    by_box: Array  # bool: or at the end of one


class State(NamedTuple):
    level: Level
    bodies: Bodies
    time: Array  # steps taken

    # The rest only records what happened, for the statistics. No rule reads it.
    prepared: Bodies  # as they stood when preparation ended
    hidden_steps: Array  # seeking steps after which no hider was seen
    climbs: Climbs
    held: Array  # [agent]: the object that it held in the last step, or −1
