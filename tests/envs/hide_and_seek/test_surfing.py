"""The courtyard's rules and statistics, on boards that are drawn by hand."""

import jax
import numpy as np
import pytest

from popmarl.envs.hide_and_seek.statistics import HANDLING, measure
from tests.envs.hide_and_seek.drawing import PREPARATION, advance, read, read_courtyard

# Whatever a case leaves out is put in the bottom rows, so that all the cases share one program.
SPARES = {"HRW": "H", "SZMLBCK": "S", "rRZlL": "l", "bhsDB": "hh", "ckCK": "kk", "+D": "++"}


def board(drawing, time=PREPARATION, **options):
    rows = drawing.split()
    spares = "".join(x[sum(map(drawing.count, kinds)) :] for kinds, x in SPARES.items())
    rows += ["."] * (6 - len(rows)) + [spares[8:] or ".", spares[:8]]
    return read_courtyard(" ".join(rows), time, **options)


def played(drawing, hider="", seeker="", **options):
    """After each agent's actions, which are separated by commas."""
    rules, state = board(drawing, **options)
    moves = [x.split(", ") if x else [] for x in (hider, seeker)]
    for step in range(max(map(len, moves))):
        state, _ = advance(rules, state, *(x[step] if step < len(x) else "stay" for x in moves))
    return rules, state


def things(rules, state):
    """What stands where in the top rows, whatever its number."""
    layout, crates = jax.device_get(state.layout), rules.is_crate(state.layout)
    found = [*zip(layout.agents, rules.sides, strict=True)]
    kinds = ["ramp"] + ["crate" if x else "box" for x in crates[1:]]
    found += zip(layout.objects.tolist(), kinds, layout.object_locks.tolist(), strict=True)
    return {x for x in found if x[0] < 6 * 32}


# The board, the hider's actions, the seeker's, and the board after.
MOVES = {
    "a walk locks what it ends beside": ("H.b", "right and lock", "", ".Hh"),
    "a walk doesn't lock what it leaves": ("bH..", "right and lock", "", "b.H."),
    "a push locks what it moves": ("Hb..", "grab right and lock", "", ".Hh."),
    "a blocked walk still locks": ("Hc", "right and lock", "", "Hk"),
    "the ramp can be locked": ("Hr", "lock", "", "Hl"),
    "the ramp underfoot is not locked": ("R.", "lock", "", "R."),
    "a locked ramp stays put": ("Sl.", "", "grab right", "Sl."),
    "a locked ramp can't be pulled": ("lS.", "", "grab right", "l.S"),
    "a locked ramp can be climbed": ("Sl#", "", "right, right", ".lM"),
    "moving one's own ramp unlocks it": ("Hl.", "grab right", "", ".Hr"),
    "a box fits through a door": ("Hb+.", "grab right, grab right", "", "..Hb"),
    "a crate doesn't": ("Hc+", "grab right", "", "Hc+"),
    "nor does the ramp": ("Hr+", "grab right", "", "Hr+"),
    "a crate isn't pulled through a door": ("cH+.", "grab right, grab right", "", ".c+H"),
    "a box can't be climbed from the floor": ("Sc", "", "right", "Sc"),
    "the ramp leads onto a crate": ("Zc", "", "right", "rC"),
    "the ramp leads onto a locked crate": ("Lk", "", "right", "lK"),
    "a wall leads onto a box": ("Mb", "", "right", "#B"),
    "a box leads onto a box, and stays behind": ("Cb", "", "right", "cB"),
    "a box leads onto a wall": ("C#", "", "right", "cM"),
    "a box leads down onto the ramp": ("Cr", "", "right", "cZ"),
    "nobody walks along a wall": ("M#", "", "right", "M#"),
    "a rider takes its crate along": ("C.. ...", "", "right, down", "... .C."),
    "a grab-move rides too, and pulls nothing": ("bC.", "", "grab right", "b.C"),
    "a rider that stays goes nowhere": ("C.", "", "stay", "C."),
    "a rider can't leave the board": ("C.", "", "left", "C."),
    "a crate that the other team has locked is left behind": ("K.", "", "right", "kS"),
    "a rider steps off where its crate doesn't fit": ("C+", "", "right", "cS"),
    "a crate with someone on it can't be pushed": ("HC.", "grab right", "", "HC."),
    "or pulled": ("CH.", "grab right", "", "C.H"),
    "an agent blocks a ride": ("CH", "", "right", "CH"),
    "locking the crate under a rider ends the ride": ("HC.", "lock", "stay, right", "HkS"),
}


@pytest.mark.parametrize(("before", "hider", "seeker", "after"), MOVES.values(), ids=list(MOVES))
def test_an_action_follows_its_rule(before, hider, seeker, after):
    assert things(*played(before, hider, seeker)) == things(*board(after))


@pytest.mark.parametrize(
    ("option", "before", "hider", "seeker", "after"),
    [
        ("no_riding", "C.", "", "right", "cS"),
        ("no_ramp_locks", "b.. Hc. r..", "lock", "", "h.. Hk. r.."),
        ("no_crate_locks", "b.. Hc. r..", "lock", "", "h.. Hc. l.."),
        ("fixed_boxes", "b.C. Hc.. r...", "lock", "right", "b.cS Hc.. l..."),
    ],
)
def test_an_ablation_takes_away_its_tool_alone(option, before, hider, seeker, after):
    assert things(*played(before, hider, seeker, **{option: True})) == things(*board(after))


@pytest.mark.parametrize(
    ("drawing", "reward"), [("HbS", 1), ("HbM", -1), ("H#.M", 1), ("HbC", 1), ("WbS", 1)]
)
def test_from_a_wall_boxes_hide_nothing(drawing, reward):
    assert advance(*board(drawing))[1] == reward


# The board, the seeker's walks, `ramp_use` and `box_surfing`.
CLIMBS = {
    "the ramp to the wall": ("Z#", "right", 1, 0),
    "the ramp to a barricade in a door": ("ZD", "right", 1, 0),
    "the ramp to a barricade in the yard": ("ZkH", "right", 1, 0),
    "the ramp to a locked crate that shelters nobody": ("Lk.", "right", 0, 0),
    "a ride to the wall": ("Lc.#", "right, right, right", 0, 1),
    "a ride to a barricade in a door": ("Lc.D", "right, right, right", 0, 1),
    "a ride to a barricade in the yard": ("Lc.kH", "right, right, right", 0, 1),
    "a ride that goes on over another box": ("Lc.b#", "right, right, right, right", 0, 1),
    "a ride and then a walk away": ("Lc.#.", "right, right, right, right", 0, 1),
    "a ride that stops short": ("Lc.#", "right, right", 0, 0),
    "a ride to a locked crate that shelters nobody": ("Lc.k.", "right, right, right", 0, 0),
    "a crate used as a bridge": ("Lc#", "right, right", 0, 0),
    "a ride that didn't begin at the ramp": ("Mc.#", "right, right, right", 0, 0),
    "a ride, and later the ramp": ("#Lc.", "right, right, left, left, left", 1, 0),
}


@pytest.mark.parametrize(("drawing", "walks", "used", "surfed"), CLIMBS.values(), ids=list(CLIMBS))
def test_ramp_use_and_box_surfing_count_where_they_should(drawing, walks, used, surfed):
    found = _measure(*played(drawing, "", walks), True)
    assert (found["ramp_use"], found["box_surfing"]) == (used, surfed)


def test_a_hider_that_surfs_doesnt_count():
    rules, state = played("Rc.#", "right, right, right")
    assert things(rules, state) == things(*board("r.cW"))
    assert _measure(rules, state, True)["box_surfing"] == 0


# The board as preparation ends, `ramp_defence` and `surf_defence`.
DEFENCES = {
    "everything locked": ("H.#.l.k ..D.... #D#.k.S", 1, 1),
    "a crate loose": ("H.#.l.k ..D.... #D#.c.S", 1, 0),
    "a box loose in the yard": ("H#.l.k D#.... b....S", 1, 0),
    "a box loose in the room": ("Hb#.l.k ..D.... ###.k.S", 1, 1),
    "a loose crate walled off": ("H.#.l.kc ..D....h ###....S", 1, 1),
    "the ramp loose": ("H.#.r.k ..D.... #D#.k.S", 0, 0),
    "the ramp loose but walled off": ("H.#...kr ..D....k #D#....S", 1, 1),
    "the ramp locked against the wall": ("H.#l..k ..D.... #D#.k.S", 0, 0),
    "the ramp locked against a barricade": ("H.#...k ..Dl... #D#.k.S", 0, 0),
    "a door open": ("H.#.l.k ..+.... #D#.k.S", 0, 0),
    "a fort in the yard": ("Hk..l.. k...... ......S", 1, 1),
}


@pytest.mark.parametrize(("drawing", "ramp", "surf"), DEFENCES.values(), ids=list(DEFENCES))
def test_the_defences_count_where_they_should(drawing, ramp, surf):
    found = _measure(*board(drawing), True)
    assert (found["ramp_defence"], found["surf_defence"]) == (ramp, surf)


def test_a_crate_that_is_locked_only_after_the_preparation_is_no_defence():
    drawing = "S.l.cH .....k"
    for time, locked in ((PREPARATION - 1, 4), (PREPARATION, 3)):
        found = _measure(*played(drawing, "lock", time=time), True)
        assert (found["num_box_lock_prep"], found["num_box_lock"]) == (locked, 4)


def test_objects_are_measured_from_where_they_began():
    """The box goes 3 across and 4 down, and the ramp 1 across."""
    rules, state = read("bH..... ....... ....... ....... ....... ....... rS.....", time=0)
    pulls = ["grab right"] * 2 + ["grab down"] * 5
    for hider, seeker in zip(pulls, ["stay"] * 2 + ["grab right"] + ["stay"] * 4, strict=True):
        state, _ = advance(rules, state, hider, seeker)
    found = measure(rules, advance(rules, state, "lock")[0], True)
    assert [found[name] for name in HANDLING] == [2, 5, 0, 1, 0, 1, 0, 0]


def test_locked_ramps_are_counted_and_an_object_that_returns_has_not_moved():
    found = _measure(*played(".Hr.", "grab right, grab left and lock"), True)
    assert np.array([found[x] for x in HANDLING[4:]]).tolist() == [0, 0, 0, 1]


_measure = jax.jit(measure, static_argnums=0)
