"""A picture of a state that explains itself: the phase above the board, and a key beside it."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from PIL import Image, ImageDraw

from popmarl.envs.hide_and_seek.board import column_of, present, row_and_column, row_of
from popmarl.envs.hide_and_seek.icons import (
    FLOOR,
    GRID,
    INK,
    KEY_ENTRIES,
    PAPER,
    SIDE,
    WALL,
    WATCHED,
    Square,
)
from popmarl.envs.hide_and_seek.rules import Rules
from popmarl.envs.hide_and_seek.state import HIDERS, SEEKERS, State
from popmarl.envs.hide_and_seek.surfing import SurfingRules

# Lengths are in pixels of the drawing, which is then halved to smooth its edges.
_BOARD, _MARGIN, _HEADER, _KEY = 768, 24, 116, 400
_WIDTH, _HEIGHT = _BOARD + _KEY + 2 * _MARGIN, _HEADER + _BOARD + _MARGIN
HEIGHT = _HEIGHT // 2  # of the picture, unless another is asked for
_KEY_ROW, _KEY_ICON = 84, 0.76  # the most that a row takes, and the share of it for its icon

_COMMON = tuple(KEY_ENTRIES)[: list(KEY_ENTRIES).index("wall") + 1]
_SURFING = ("crate, a wide box", "riding on a crate")


class Aim(NamedTuple):
    """What a transfer test shows in place of the phases."""

    title: str
    solved: bool
    marks: Array
    labels: list[str]  # of the boxes
    key_entries: tuple[str, ...]


def draw(
    rules: Rules, state: State, height: int, legend: bool, aim: Aim | None = None
) -> np.ndarray:
    """[height, width, 3] of uint8."""
    entries = aim.key_entries if aim else _COMMON + _SURFING * isinstance(rules, SurfingRules)
    image = _background(height, legend, entries).copy()
    page, layout = (
        Square(ImageDraw.Draw(image), 0, 0, height / HEIGHT),
        jax.device_get(state.layout),
    )
    walls, in_sight, locks = jax.device_get(_survey(rules, state))
    seeking, side = bool(rules.seeking(state)), _BOARD / rules.board.size

    def square(row: int, column: int) -> Square:
        return page.shrunk(side, _HEADER + (row + 0.5) * side, _MARGIN + (column + 0.5) * side)

    def places(cells: Array) -> dict[int, tuple[int, int]]:
        """Of the things that take part, by their numbers."""
        return {n: (int(row_of(x)), int(column_of(x))) for n, x in enumerate(cells) if present(x)}

    watched = in_sight.any(0) & seeking
    for place in np.ndindex(walls.shape):
        square(*place).fill(WALL if walls[place] else WATCHED if watched[place] else FLOOR)
    for place in places(aim.marks).values() if aim else ():
        square(*place).mark()
    ramps, boxes = places(layout.ramps), places(layout.boxes)
    for number, place in ramps.items():
        square(*place).ramp(int(locks[number]))
    crates = rules.crates if isinstance(rules, SurfingRules) else 0
    for number, place in boxes.items():
        square(*place).box(int(layout.locks[number]), crate=number >= len(layout.boxes) - crates)
    for place, label in zip(boxes.values(), aim.labels if aim else (), strict=False):
        square(*place).label(label)
    for place in places(state.doors).values() if "site" in entries else ():
        square(*place).site()

    hiders = places(layout.agents[: rules.hiders]).values()
    for number, seeker in places(layout.agents[rules.hiders :]).items():
        for hider in hiders:
            if seeking and in_sight[number][hider]:
                square(*seeker).line_to(square(*hider))
    for number, place in places(layout.agents).items():
        if state.facing is not None:
            square(*place).nose(*map(int, row_and_column(state.facing[number])))
        team = int(rules.sides[number])
        raised = walls[place] or place in (*ramps.values(), *boxes.values())
        square(*place).agent(team, team == SEEKERS and not seeking, raised)

    if aim:
        title = ("Solved", SIDE[HIDERS]) if aim.solved else (aim.title, INK)
    else:
        title = _phase(rules, state, any(watched[hider] for hider in hiders))
    _draw_header(page, rules, int(state.time), *title, legend)
    return np.asarray(image.reduce(2))


def _phase(rules: Rules, state: State, seen: bool) -> tuple[str, str]:
    """The title, and its colour."""
    if not rules.seeking(state):
        return "Preparation: the seekers are frozen", INK
    if seen:
        return "Seeking: a hider is seen", SIDE[SEEKERS]
    if state.surfing is not None and state.surfing.rode.any():
        return "Seeking: a seeker rides a box", SIDE[SEEKERS]
    return "Seeking: the hiders are hidden", SIDE[HIDERS]


def _draw_header(
    page: Square, rules: Rules, time: int, title: str, colour: str, legend: bool
) -> None:
    page.text(_MARGIN, 42, title, colour, 40, "lm")
    if legend:
        clock = f"step {time} of {rules.episode_length}"
        page.text(_BOARD + 2 * _MARGIN, 88, clock, INK, 30, "lm")

    def along(steps: int) -> float:
        return _MARGIN + _BOARD * steps / rules.episode_length

    page.pen.rectangle(page.at(along(0), 82, along(rules.episode_length), 94), GRID)
    page.pen.rectangle(page.at(along(0), 82, along(time), 94), colour)
    divide = along(rules.preparation_steps)
    page.pen.line(page.at(divide, 74, divide, 102), INK, page.width(4))


@functools.partial(jax.jit, static_argnums=0)
def _survey(rules: Rules, state: State) -> tuple[Array, Array, Array]:
    """The walls, [row, column], what each seeker sees, [seeker, row, column], and the locks."""
    cells, seekers = rules.board.cells, np.flatnonzero(rules.sides == SEEKERS)
    in_sight = rules.sees(state, seekers[:, None, None], cells)
    return rules.board.holds(state.walls, cells), in_sight, state.layout.object_locks


@functools.lru_cache(maxsize=4)
def _background(height: int, legend: bool, entries: tuple[str, ...]) -> Image.Image:
    scale, width = height / HEIGHT, _WIDTH if legend else _WIDTH - _KEY
    image = Image.new("RGB", (2 * round(width * scale / 2), 2 * height), PAPER)
    page, left = Square(ImageDraw.Draw(image), 0, 0, scale), _BOARD + 2 * _MARGIN
    step = min(_KEY_ROW, (_BOARD - _MARGIN) / len(entries))
    for row, text in enumerate(entries if legend else ()):
        side = step * _KEY_ICON
        middle = _HEADER + _MARGIN + row * step + side / 2
        KEY_ENTRIES[text](page.shrunk(side, middle, left + side / 2))
        page.text(left + side + 16, middle, text, INK, 30, "lm")
    return image
