"""The things in a picture of hide-and-seek, and their colours."""

import functools
from collections.abc import Callable

import numpy as np
from PIL import ImageDraw, ImageFont

from popmarl.envs.hide_and_seek.state import HIDERS, SEEKERS, UNLOCKED

_RAISED = 0.72  # the size of an agent that stands on something, which must show around it

PAPER, INK, GRID, FLOOR, WATCHED = "#ffffff", "#22262e", "#dcdcd6", "#f3f2ee", "#ffd5c4"
WALL, _BOX, _BOX_EDGE, _RAMP, _FROZEN = "#474d59", "#e6b64c", "#9a7220", "#3f9d6b", "#d9aaa4"
_CRATE, _CRATE_EDGE, _SHADOW, _MARK = "#c98d54", "#74471c", "#22262e", "#a864d9"
SIDE = {HIDERS: "#1f6fd6", SEEKERS: "#d6331f"}


class Square:
    """A square of the drawing, with coordinates from 0 to 1."""

    def __init__(self, pen: ImageDraw.ImageDraw, left: float, top: float, side: float) -> None:
        self.pen, self.left, self.top, self.side = pen, left, top, side

    def at(self, *xy: float) -> list[float]:
        return [(self.top if i % 2 else self.left) + v * self.side for i, v in enumerate(xy)]

    def width(self, share: float) -> int:
        return max(1, round(share * self.side))

    def fill(self, colour: str) -> None:
        edge = WALL if colour == WALL else GRID
        self.pen.rectangle(self.at(0, 0, 1, 1), colour, edge, self.width(0.02))

    def shrunk(self, share: float, down: float = 0.5, right: float = 0.5) -> "Square":
        """A smaller square, whose centre lies at that place in this one."""
        left, top = self.at(right - share / 2, down - share / 2)
        return Square(self.pen, left, top, share * self.side)

    def ramp(self, lock: int = UNLOCKED) -> None:
        corners = self.at(0.04, 0.94, 0.96, 0.94, 0.96, 0.06)
        self.pen.polygon(corners, _RAMP, SIDE.get(lock), self.width(0.08))
        self.shrunk(0.7, 0.66, 0.68).padlock(lock, PAPER)

    def box(self, lock: int, crate: bool = False) -> None:
        wood, edge = (_CRATE, _CRATE_EDGE) if crate else (_BOX, _BOX_EDGE)
        corners, radius = self.at(0.06, 0.06, 0.94, 0.94), self.width(0.08)
        self.pen.rounded_rectangle(corners, radius, wood)
        if crate and lock == UNLOCKED:
            for brace in ((0.1, 0.1, 0.9, 0.9), (0.1, 0.9, 0.9, 0.1)):
                self.pen.line(self.at(*brace), edge, self.width(0.05))
        outline = self.width(0.04 if lock == UNLOCKED else 0.08)
        self.pen.rounded_rectangle(corners, radius, None, SIDE.get(lock, edge), outline)
        self.padlock(lock)

    def padlock(self, lock: int, colour: str | None = None) -> None:
        if lock != UNLOCKED:
            colour = colour or SIDE[lock]
            self.pen.ellipse(self.at(0.35, 0.22, 0.65, 0.6), None, colour, self.width(0.06))
            self.pen.rectangle(self.at(0.29, 0.44, 0.71, 0.76), colour)

    def agent(self, side: int, frozen: bool = False, raised: bool = False) -> None:
        if raised:
            self.shrunk(_RAISED, 0.56, 0.54).disc(_SHADOW, None)
            self.shrunk(_RAISED, 0.46, 0.48).agent(side, frozen)
            return
        self.disc(_FROZEN if frozen else SIDE[side], PAPER)
        self.text(0.5, 0.5, "H" if side == HIDERS else "S", PAPER, 0.44, "mm")

    def disc(self, colour: str, edge: str | None) -> None:
        self.pen.ellipse(self.at(0.14, 0.14, 0.86, 0.86), colour, edge, self.width(0.04))

    def mark(self) -> None:
        self.pen.ellipse(self.at(0.08, 0.08, 0.92, 0.92), None, _MARK, self.width(0.08))

    def site(self) -> None:
        self.pen.rectangle(self.at(0, 0, 1, 1), None, _MARK, self.width(0.09))

    def pillar(self) -> None:
        self.fill(WALL)
        self.mark()

    def label(self, text: str) -> None:
        corner = self.shrunk(0.56, 0.2, 0.2)
        corner.disc(INK, None)
        corner.text(0.5, 0.5, text, PAPER, 0.56, "mm")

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
        self.pen.polygon(self.at(*(0.5 + v for row, column in corners for v in (column, row))), INK)

    def line_to(self, other: "Square", start: float = 0.5, end: float = 0.5) -> None:
        ends = self.at(start, 0.5) + other.at(end, 0.5)
        self.pen.line(ends, SIDE[SEEKERS], self.width(0.07))


KEY_ENTRIES: dict[str, Callable[[Square], None]] = {
    "hider": lambda square: square.agent(HIDERS),
    "seeker": lambda square: square.agent(SEEKERS),
    "seekers can see here": lambda square: square.fill(WATCHED),
    "a hider is seen": lambda square: square.line_to(square, 0, 1),
    "box": lambda square: square.box(UNLOCKED),
    "locked by hiders": lambda square: square.box(HIDERS),
    "locked by seekers": lambda square: square.box(SEEKERS),
    "ramp, to climb walls": lambda square: square.ramp(),
    "wall": lambda square: square.fill(WALL),
    "crate, a wide box": lambda square: square.box(UNLOCKED, crate=True),
    "riding on a crate": Square.rider,
    "start": Square.mark,
    "site": Square.site,
    "pillar": Square.pillar,
}


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
