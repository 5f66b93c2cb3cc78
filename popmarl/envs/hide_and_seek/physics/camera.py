"""Drawing in perspective: where a point falls on the page, and what is painted over what."""

import graphlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_EYE, _AIM = np.array([0.12, -1.1, 1.75]), np.array([0.5, 0.5, 0])  # in sides of the floor


@dataclass(frozen=True)
class Camera:
    """It looks down from in front of the room."""

    eye: np.ndarray
    matrix: np.ndarray  # from (x, y, z, 1) to (column, row, 1) times the depth

    @classmethod
    def showing(cls, size: float, top: float, frame: tuple[float, float, float, float]) -> "Camera":
        """A floor of that size, and all up to `top` above it, fills (left, top, right, bottom)."""
        eye = size * _EYE
        ahead = _unit(size * _AIM - eye)
        right = _unit(np.cross(ahead, [0, 0, 1]))
        turn = np.stack([right, np.cross(ahead, right), ahead])
        plain = cls(eye, np.column_stack([turn, -turn @ eye]))
        corners = plain.at(list(itertools.product((0, size), (0, size), (0, top))))
        low, high = corners.min(0), corners.max(0)
        zoom = min(np.subtract(frame[2:], frame[:2]) / (high - low))
        shift = (np.add(frame[2:], frame[:2]) - zoom * (low + high)) / 2
        return cls(
            eye, np.array([[zoom, 0, shift[0]], [0, zoom, shift[1]], [0, 0, 1]]) @ plain.matrix
        )

    def at(self, points: ArrayLike) -> np.ndarray:
        """From [..., xyz] to [..., column and row]."""
        seen = np.asarray(points, float) @ self.matrix[:, :3].T + self.matrix[:, 3]
        return np.asarray(seen[..., :2] / seen[..., 2:])

    def outline(self, points: ArrayLike) -> list[float]:
        """As Pillow takes a line or a polygon."""
        return list(self.at(points).ravel())

    def pixels(self, point: ArrayLike) -> float:
        """That a length of 1 takes, across the page at that point."""
        across = _unit(np.cross([0, 0, 1], self.matrix[2, :3]))
        return float(np.linalg.norm(self.at(np.add(point, across)) - self.at(point)))

    def floor_from_page(self, scale: float) -> list[float]:
        """As Pillow's perspective transform takes it, for a floor of `scale` pixels to a length."""
        inverse = np.diag([scale, scale, 1]) @ np.linalg.inv(self.matrix[:, [0, 1, 3]])
        return list((inverse / inverse[2, 2]).ravel()[:8])


class Figure(NamedTuple):
    """Something to paint, and the corners of the space that it takes."""

    low: np.ndarray  # [xyz]
    high: np.ndarray
    paint: Callable[[], object]


def back_to_front(figures: Sequence[Figure], camera: Camera) -> list[Figure]:
    """Where a plane parts two figures, only the one on the camera's side can cover the other."""
    low, high = (np.array([x[end] for x in figures]) for end in (0, 1))
    picks = np.array(list(itertools.product((False, True), repeat=3)))
    corners = camera.at(np.where(picks, high[:, None], low[:, None]))  # [figure, corner, 2]
    starts_before = (corners.min(1)[:, None] < corners.max(1)).all(-1)
    gaps = low[:, None] - high  # [this, that, xyz]: positive if this lies beyond that
    is_in_front = camera.eye > (low[:, None] + high) / 2
    order: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter(
        dict.fromkeys(range(len(low)), ())
    )
    for a, b in np.argwhere(np.triu(starts_before & starts_before.T, 1)).tolist():
        widest = np.concatenate([gaps[a, b], gaps[b, a]]).argmax()
        a_covers = np.concatenate([is_in_front[a, b], ~is_in_front[b, a]])[widest]
        order.add(*((a, b) if a_covers else (b, a)))
    try:
        return [figures[x] for x in order.static_order()]
    except graphlib.CycleError:  # then no order is right, and one by distance is nearly so
        return sorted(figures, key=lambda x: -np.linalg.norm((x.low + x.high) / 2 - camera.eye))


def _unit(vector: np.ndarray) -> np.ndarray:
    return np.asarray(vector / np.linalg.norm(vector))
