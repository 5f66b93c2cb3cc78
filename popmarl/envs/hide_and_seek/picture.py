"""A picture of a state that explains itself: the phase above the board, and a key beside it."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from PIL import Image, ImageDraw, ImageFont

from popmarl.envs.hide_and_seek.board import column_of, present, row_and_column, row_of
from popmarl.envs.hide_and_seek.rules import Rules
from popmarl.envs.hide_and_seek.state import HIDERS, SEEKERS, UNLOCKED, State
from popmarl.envs.hide_and_seek.surfing import SurfingRules

# Lengths are in pixels of the drawing, which is then halved to smooth its edges.
_BOARD, _MARGIN, _HEADER, _KEY = 768, 24, 116, 400
_WIDTH, _HEIGHT = _BOARD + _KEY + 2 * _MARGIN, _HEADER + _BOARD + _MARGIN
HEIGHT = _HEIGHT // 2  # of the picture, unless another is asked for
_KEY_ROW, _KEY_ICON = 84, 0.76  # the most that a row takes, and the share of it for its icon
_RAISED = 0.72  # the size of an agent that stands on something, which must show around it

_PAPER, _INK, _GRID, _FLOOR, _WATCHED = "#ffffff", "#22262e", "#dcdcd6", "#f3f2ee", "#ffd5c4"
_WALL, _BOX, _BOX_EDGE, _RAMP, _FROZEN = "#474d59", "#e6b64c", "#9a7220", "#3f9d6b", "#d9aaa4"
_CRATE, _CRATE_EDGE, _SHADOW = "#c98d54", "#74471c", "#22262e"
_SIDE = {HIDERS: "#1f6fd6", SEEKERS: "#d6331f"}


class _Square:
    """A square of the drawing, with coordinates from 0 to 1."""

    def __init__(self, pen: ImageDraw.ImageDraw, left: float, top: float, side: float) -> None:
        self.pen, self.left, self.top, self.side = pen, left, top, side

    def at(self, *xy: float) -> list[float]:
        return [(self.top if i % 2 else self.left) + v * self.side for i, v in enumerate(xy)]

    def width(self, share: float) -> int:
        return max(1, round(share * self.side))

    def fill(self, colour: str) -> None:
        edge = _WALL if colour == _WALL else _GRID
        self.pen.rectangle(self.at(0, 0, 1, 1), colour, edge, self.width(0.02))

    def shrunk(self, share: float, down: float = 0.5, right: float = 0.5) -> "_Square":
        """A smaller square, whose centre lies at that place in this one."""
        left, top = self.at(right - share / 2, down - share / 2)
        return _Square(self.pen, left, top, share * self.side)

    def ramp(self, lock: int = UNLOCKED) -> None:
        corners = self.at(0.04, 0.94, 0.96, 0.94, 0.96, 0.06)
        self.pen.polygon(corners, _RAMP, _SIDE.get(lock), self.width(0.08))
        self.shrunk(0.7, 0.66, 0.68).padlock(lock, _PAPER)

    def box(self, lock: int, crate: bool = False) -> None:
        wood, edge = (_CRATE, _CRATE_EDGE) if crate else (_BOX, _BOX_EDGE)
        corners, radius = self.at(0.06, 0.06, 0.94, 0.94), self.width(0.08)
        self.pen.rounded_rectangle(corners, radius, wood)
        if crate and lock == UNLOCKED:
            for brace in ((0.1, 0.1, 0.9, 0.9), (0.1, 0.9, 0.9, 0.1)):
                self.pen.line(self.at(*brace), edge, self.width(0.05))
        outline = self.width(0.04 if lock == UNLOCKED else 0.08)
        self.pen.rounded_rectangle(corners, radius, None, _SIDE.get(lock, edge), outline)
        self.padlock(lock)

    def padlock(self, lock: int, colour: str | None = None) -> None:
        if lock != UNLOCKED:
            colour = colour or _SIDE[lock]
            self.pen.ellipse(self.at(0.35, 0.22, 0.65, 0.6), None, colour, self.width(0.06))
            self.pen.rectangle(self.at(0.29, 0.44, 0.71, 0.76), colour)

    def agent(self, side: int, frozen: bool = False, raised: bool = False) -> None:
        if raised:
            self.shrunk(_RAISED, 0.56, 0.54).disc(_SHADOW, None)
            self.shrunk(_RAISED, 0.46, 0.48).agent(side, frozen)
            return
        self.disc(_FROZEN if frozen else _SIDE[side], _PAPER)
        self.text(0.5, 0.5, "H" if side == HIDERS else "S", _PAPER, 0.44, "mm")

    def disc(self, colour: str, edge: str | None) -> None:
        self.pen.ellipse(self.at(0.14, 0.14, 0.86, 0.86), colour, edge, self.width(0.04))

    def rider(self) -> None:
        self.box(UNLOCKED, crate=True)
        self.agent(SEEKERS, raised=True)

    def text(self, x: float, y: float, text: str, colour: str, size: float, anchor: str) -> None:
        left, top = self.at(x, y)
        self.pen.text((left, top), text, colour, _font(self.width(size)), anchor)

    def nose(self, down: int, right: int) -> None:
        """A pointer, for an agent to be drawn over."""
        tip, base = np.array([down, right]) * 0.62, np.array([-right, down]) * 0.4
        corners = (tip, base, -base)
        self.pen.polygon(
            self.at(*(0.5 + v for row, column in corners for v in (column, row))), _INK
        )

    def line_to(self, other: "_Square", start: float = 0.5, end: float = 0.5) -> None:
        ends = self.at(start, 0.5) + other.at(end, 0.5)
        self.pen.line(ends, _SIDE[SEEKERS], self.width(0.07))


_KEY_ENTRIES: dict[str, Callable[[_Square], None]] = {
    "hider": lambda square: square.agent(HIDERS),
    "seeker": lambda square: square.agent(SEEKERS),
    "seekers can see here": lambda square: square.fill(_WATCHED),
    "a hider is seen": lambda square: square.line_to(square, 0, 1),
    "box": lambda square: square.box(UNLOCKED),
    "locked by hiders": lambda square: square.box(HIDERS),
    "locked by seekers": lambda square: square.box(SEEKERS),
    "ramp, to climb walls": lambda square: square.ramp(),
    "wall": lambda square: square.fill(_WALL),
}
_SURFING_ENTRIES: dict[str, Callable[[_Square], None]] = {
    "crate, a wide box": lambda square: square.box(UNLOCKED, crate=True),
    "riding on a crate": _Square.rider,
}


def draw(rules: Rules, state: State, height: int, legend: bool) -> np.ndarray:
    """[height, width, 3] of uint8."""
    surfing = isinstance(rules, SurfingRules)
    image = _background(height, legend, surfing).copy()
    page, layout = (
        _Square(ImageDraw.Draw(image), 0, 0, height / HEIGHT),
        jax.device_get(state.layout),
    )
    walls, in_sight = jax.device_get(_survey(rules, state))
    seeking, side = bool(rules.seeking(state)), _BOARD / rules.board.size

    def square(row: int, column: int) -> _Square:
        return page.shrunk(side, _HEADER + (row + 0.5) * side, _MARGIN + (column + 0.5) * side)

    def places(cells: Array) -> dict[int, tuple[int, int]]:
        """Of the things that take part, by their numbers."""
        return {n: (int(row_of(x)), int(column_of(x))) for n, x in enumerate(cells) if present(x)}

    watched = in_sight.any(0) & seeking
    for place in np.ndindex(walls.shape):
        square(*place).fill(_WALL if walls[place] else _WATCHED if watched[place] else _FLOOR)
    ramps, boxes = places(layout.ramps), places(layout.boxes)
    locks = np.asarray(layout.object_locks)
    for number, place in ramps.items():
        square(*place).ramp(int(locks[number]))
    crates = rules.crates if isinstance(rules, SurfingRules) else 0
    for number, place in boxes.items():
        square(*place).box(int(layout.locks[number]), crate=number >= len(layout.boxes) - crates)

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

    seen = any(watched[hider] for hider in hiders)
    surfs = state.surfing is not None and bool(state.surfing.rode.any())
    _draw_header(page, rules, int(state.time), seen, surfs, legend)
    return np.asarray(image.reduce(2))


def _draw_header(
    page: _Square, rules: Rules, time: int, seen: bool, surfs: bool, legend: bool
) -> None:
    if time < rules.preparation_steps:
        title, colour = "Preparation: the seekers are frozen", _INK
    elif seen:
        title, colour = "Seeking: a hider is seen", _SIDE[SEEKERS]
    elif surfs:
        title, colour = "Seeking: a seeker rides a box", _SIDE[SEEKERS]
    else:
        title, colour = "Seeking: the hiders are hidden", _SIDE[HIDERS]
    page.text(_MARGIN, 42, title, colour, 40, "lm")
    if legend:
        clock = f"step {time} of {rules.episode_length}"
        page.text(_BOARD + 2 * _MARGIN, 88, clock, _INK, 30, "lm")

    def along(steps: int) -> float:
        return _MARGIN + _BOARD * steps / rules.episode_length

    page.pen.rectangle(page.at(along(0), 82, along(rules.episode_length), 94), _GRID)
    page.pen.rectangle(page.at(along(0), 82, along(time), 94), colour)
    divide = along(rules.preparation_steps)
    page.pen.line(page.at(divide, 74, divide, 102), _INK, page.width(4))


@functools.partial(jax.jit, static_argnums=0)
def _survey(rules: Rules, state: State) -> tuple[Array, Array]:
    """The walls, [row, column], and what each seeker sees, [seeker, row, column]."""
    cells, seekers = rules.board.cells, np.flatnonzero(rules.sides == SEEKERS)
    return rules.board.holds(state.walls, cells), rules.sees(state, seekers[:, None, None], cells)


@functools.lru_cache(maxsize=4)
def _background(height: int, legend: bool, surfing: bool) -> Image.Image:
    scale, width = height / HEIGHT, _WIDTH if legend else _WIDTH - _KEY
    image = Image.new("RGB", (2 * round(width * scale / 2), 2 * height), _PAPER)
    page, left = _Square(ImageDraw.Draw(image), 0, 0, scale), _BOARD + 2 * _MARGIN
    entries = _KEY_ENTRIES | (_SURFING_ENTRIES if surfing else {})
    step = min(_KEY_ROW, (_BOARD - _MARGIN) / len(entries))
    for row, (text, icon) in enumerate(entries.items() if legend else ()):
        side = step * _KEY_ICON
        middle = _HEADER + _MARGIN + row * step + side / 2
        icon(page.shrunk(side, middle, left + side / 2))
        page.text(left + side + 16, middle, text, _INK, 30, "lm")
    return image


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
