"""How walls, objects and agents look."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import ImageColor, ImageDraw

from popmarl.envs.hide_and_seek.physics.camera import Camera, Figure
from popmarl.envs.hide_and_seek.physics.world import (
    HEIGHT,
    HIDERS,
    RADIUS,
    RAMP,
    SEEKERS,
    SLOPE,
    UNLOCKED,
    WALL_HEIGHT,
)

SIDE = {HIDERS: "#2b7fe8", SEEKERS: "#e8412b"}
_WALL, _BOX, _RAMP, _FROZEN, _PUPIL = "#aeb6c6", "#f7c552", "#58c08a", "#d9aaa4", "#22262e"
_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
_LIGHT = (0.8, 0.66, 0.66, 0.92)  # on the side that follows each of those corners
_ARC = np.linspace(0, np.pi, 12)
KERB = 0.14  # its height and width
_SHACKLE = ((0.18, 0.29), (0.11, 0.21))  # half its width and its height, outside and inside
_STEPS = 4  # that are drawn on the ramp's slopes


def shade(colour: str, light: float) -> tuple[int, ...]:
    """Darker below 1, and white at 2."""
    plain = np.array(ImageColor.getrgb(colour))
    return tuple(map(round, np.minimum(light, 1) * plain + max(light - 1, 0) * (255 - plain)))


@dataclass(frozen=True)
class Painter:
    pen: ImageDraw.ImageDraw
    camera: Camera

    def wall(self, centre: np.ndarray, half: np.ndarray) -> Figure:
        paint = functools.partial(self._block, centre, half, half, _WALL, WALL_HEIGHT)
        return _standing(centre, half, paint, WALL_HEIGHT)

    def kerb(self, centre: np.ndarray, half: np.ndarray) -> None:
        """The floor's edge, which nothing crosses. It is drawn low, so that it hides nothing."""
        self._block(centre, half, half, _WALL, KERB)

    def box(self, centre: np.ndarray, half: np.ndarray, lock: int) -> Figure:
        def paint() -> None:
            for face, light in self._block(centre, half, half, _BOX):
                panel = face.mean(0) + 0.76 * (face - face.mean(0))
                self._face(panel, shade(SIDE.get(lock, _BOX), light * (1 if lock else 0.9)))
                self._padlock(panel, lock, light)

        return _standing(centre, half, paint, HEIGHT)

    def ramp(self, centre: np.ndarray, lock: int) -> Figure:
        foot, top = np.full(2, RAMP), np.full(2, RAMP - SLOPE)

        def paint() -> None:
            *slopes, (crown, _) = self._block(centre, foot, top, _RAMP)
            for face, light in slopes:
                for step in range(1, _STEPS):
                    edge = face[:2] + step / _STEPS * (face[:1:-1] - face[:2])
                    self._line(edge, shade(_RAMP, 0.8 * light), 0.015)
                if lock != UNLOCKED:
                    up, across = (face[2:] - face[:2]).mean(0), face[2] - face[3]
                    plate = face.mean(0) + _SQUARE @ np.stack([0.7 * across, 0.27 * up])
                    self._face(plate, shade(SIDE[lock], light))
                    self._padlock(plate, lock, light)
            self._face(crown, shade(SIDE.get(lock, _RAMP), 1.1))

        # Whoever is on it must cover it, so it counts as only the core of its lower half.
        return Figure(np.append(centre - 2 * top, -HEIGHT), np.append(centre + 2 * top, 0.1), paint)

    def agent(self, foot: np.ndarray, heading: np.ndarray, side: int, is_frozen: bool) -> Figure:
        centre, colour = np.add(foot, [0, 0, RADIUS]), _FROZEN if is_frozen else SIDE[side]
        to_camera = (self.camera.eye - centre) / np.linalg.norm(self.camera.eye - centre)

        def paint() -> None:
            for share in np.linspace(0, 1, 7):  # ever smaller and brighter, towards the light
                spot = centre + 0.6 * RADIUS * share * np.array([-0.45, -0.2, 1])
                self._disc(spot, RADIUS * (1 - 0.8 * share), shade(colour, 0.75 + 0.65 * share))
            left = np.array([heading[1], -heading[0]])
            for way in (np.append(0.66 * heading + 0.36 * x * left, 0.66) for x in (-1, 1)):
                if way @ to_camera > 0:
                    eye = centre + 0.92 * RADIUS * way
                    self._disc(eye, 0.3 * RADIUS, "white")
                    self._disc(eye + np.append(0.1 * RADIUS * heading, 0), 0.16 * RADIUS, _PUPIL)

        return Figure(centre - 0.7 * RADIUS, centre + 0.7 * RADIUS, paint)

    def gaze(self, seeker: np.ndarray, hider: np.ndarray) -> None:
        """A dotted line between two agents."""
        distance = float(np.linalg.norm(hider - seeker))
        for along in np.arange(1.4 * RADIUS, distance - RADIUS, 0.16):
            self._disc(seeker + along / distance * (hider - seeker), 0.035, SIDE[SEEKERS])

    def _block(
        self,
        centre: np.ndarray,
        foot: np.ndarray,
        top: np.ndarray,
        colour: str,
        height: float = HEIGHT,
    ) -> list[tuple[np.ndarray, float]]:
        """Paint the faces that the camera sees. It gives their corners and their light."""
        low, high = (
            np.insert(centre + _SQUARE * x, 2, z, 1) for x, z in ((foot, 0), (top, height))
        )
        faces = []
        for this, light in enumerate(_LIGHT):
            that = (this + 1) % 4
            face = np.stack([low[this], low[that], high[that], high[this]])
            if np.cross(face[1] - face[0], face[3] - face[0]) @ (self.camera.eye - face[0]) > 0:
                faces.append((face, light))
        faces.append((high, 1.1))
        for face, light in faces:
            self._face(face, shade(colour, light))
        return faces

    def _padlock(self, panel: np.ndarray, lock: int, light: float) -> None:
        """On a panel whose first two corners are its lower ones."""
        if lock == UNLOCKED:
            return
        axes, middle = np.stack([panel[1] - panel[0], panel[3] - panel[0]]), panel.mean(0)
        white = shade("white", min(light + 0.1, 1))
        self._face(middle + (_SQUARE * [0.24, 0.18] - [0, 0.13]) @ axes, white)
        outer, inner = (
            np.column_stack([x * np.cos(_ARC), 0.04 + y * np.sin(_ARC)]) for x, y in _SHACKLE
        )
        self._face(middle + np.vstack([outer, inner[::-1]]) @ axes, white)

    def _face(self, corners: np.ndarray, colour: tuple[int, ...]) -> None:
        self.pen.polygon(self.camera.outline(corners), colour)

    def _line(self, points: np.ndarray, colour: tuple[int, ...], width: float) -> None:
        pixels = max(round(width * self.camera.pixels(points[0])), 1)
        self.pen.line(self.camera.outline(points), colour, pixels, "curve")

    def _disc(self, centre: np.ndarray, radius: float, colour: str | tuple[int, ...]) -> None:
        self.pen.circle(self.camera.outline(centre), radius * self.camera.pixels(centre), colour)


def _standing(
    centre: np.ndarray, half: np.ndarray, paint: Callable[[], object], top: float
) -> Figure:
    return Figure(np.append(centre - half, 0), np.append(centre + half, top), paint)
