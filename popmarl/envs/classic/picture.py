"""Pictures of a pole on a pivot."""

import math

import numpy as np
from PIL import Image, ImageDraw

_WIDTH, _HEIGHT = 320, 160
_SMOOTHING = 2  # drawn this much larger, and then reduced
_SKY, _INK, _WOOD = "#f4f1ea", "#39404e", "#c98a4b"


def draw(angle: float, cart: float | None = None) -> np.ndarray:
    """`angle` is clockwise from upright. A `cart` runs on a track from -1 to 1."""
    width, height = _WIDTH * _SMOOTHING, _HEIGHT * _SMOOTHING
    image = Image.new("RGB", (width, height), _SKY)
    pen, unit = ImageDraw.Draw(image), height / 40
    x, y = width / 2, height / 2
    if cart is not None:
        x, y = x + cart * (x - 4 * unit), 0.75 * height
        pen.line((0, y, width, y), _INK, _SMOOTHING)
        pen.rectangle((x - 4 * unit, y - 2 * unit, x + 4 * unit, y + 2 * unit), _INK)
    tip = (x + 17 * unit * math.sin(angle), y - 17 * unit * math.cos(angle))
    pen.line(((x, y), tip), _WOOD, round(1.6 * unit))
    pen.circle((x, y), unit, _SKY, _INK, _SMOOTHING)
    return np.asarray(image.reduce(_SMOOTHING))
