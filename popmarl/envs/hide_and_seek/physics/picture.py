"""A picture of a state, in perspective, with the phase above it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image, ImageDraw, ImageFilter

from popmarl.envs.hide_and_seek.icons import GRID, INK, PAPER, Square
from popmarl.envs.hide_and_seek.physics.camera import Camera, back_to_front
from popmarl.envs.hide_and_seek.physics.figures import KERB, SIDE, Painter
from popmarl.envs.hide_and_seek.physics.rules import Rules
from popmarl.envs.hide_and_seek.physics.world import (
    HEIGHT,
    HIDERS,
    RADIUS,
    SEEKERS,
    WALL_HEIGHT,
    Blocks,
    Bodies,
    State,
)

USUAL_HEIGHT = 420
_WIDTH, _MARGIN, _HEADER = 4 / 3, 0.03, 0.12  # as shares of the height
_FLOOR, _WATCHED, _SHADOW = "#f1efe9", "#ff8a5c", "#39415a"
_CELLS = 224  # along the floor, at which the seekers' sight is worked out
_SUN = np.array([0.42, 0.2])  # where a shadow falls, for each length of height


def draw(rules: Rules, state: State, phases: tuple[int, int], height: int) -> np.ndarray:
    """[height, width, 3] of uint8. `phases` are the steps of preparation and of seeking."""
    page = (2 * round(_WIDTH * height), 2 * height)  # it is halved at the end, to smooth its edges
    margin = _MARGIN * page[1]
    frame = (margin, _HEADER * page[1], page[0] - margin, page[1] - 1.5 * margin)
    camera = Camera.showing(rules.size, WALL_HEIGHT, frame)
    walls, bodies, time = jax.device_get((state.level.walls, state.bodies, state.time))
    objects, watched, sight = jax.device_get(_survey(rules, walls, bodies))
    seeking, sides = time >= phases[0], rules.sides.astype(int).tolist()

    floor = _floor(rules.size, walls, objects, bodies, watched & seeking, height)
    from_page = camera.floor_from_page(floor.width / rules.size)
    image = floor.transform(
        page, Image.Transform.PERSPECTIVE, from_page, Image.Resampling.BILINEAR, fillcolor=PAPER
    )
    painter = Painter(pen := ImageDraw.Draw(image), camera)
    middle, out, ways = (
        rules.size / 2,
        (rules.size + KERB) / 2,
        np.array([[0, 1], [1, 0], [-1, 0], [0, -1]]),
    )
    kerbs = [
        (middle + out * way, np.where(way, 0, out) + KERB / 2) for way in ways
    ]  # the far two first
    for kerb in kerbs[:2]:
        painter.kerb(*kerb)

    locks, feet = bodies.locks.astype(int).tolist(), np.vstack([bodies.agents, bodies.heights]).T
    figures = [
        *map(painter.wall, walls.centre.T, walls.half.T),
        *map(painter.box, objects.centre.T[1:], objects.half.T[1:], locks[1:]),
        *[painter.ramp(objects.centre[:, 0], locks[0])] * (not rules.ramps_removed),
        *map(
            painter.agent,
            feet,
            bodies.headings.T,
            sides,
            [x == SEEKERS and not seeking for x in sides],
        ),
    ]
    for figure in back_to_front(figures, camera):
        figure.paint()
    for kerb in kerbs[2:]:
        painter.kerb(*kerb)
    seen = [(a, b) for a, b in np.argwhere(sight & seeking) if sides[a] == SEEKERS]
    for pair in seen:
        painter.gaze(*np.add(feet[list(pair)], [0, 0, 1.5 * RADIUS]))

    if not seeking:
        title = "Preparation: the seekers are frozen", INK
    elif seen:
        title = "Seeking: a hider is seen", SIDE[SEEKERS]
    else:
        title = "Seeking: the hiders are hidden", SIDE[HIDERS]
    _header(Square(pen, 0, 0, page[1]), *title, float(time) / sum(phases), phases[0] / sum(phases))
    return np.asarray(image.reduce(2))


@functools.partial(jax.jit, static_argnums=0)
def _survey(rules: Rules, walls: Blocks, bodies: Bodies) -> tuple[Blocks, Array, Array]:
    """The objects; where on the floor an agent would be seen, [y, x]; and who sees whom."""
    along = (jnp.arange(_CELLS) + 0.5) * rules.size / _CELLS
    places = jnp.stack(jnp.meshgrid(along, along)).reshape(2, 1, -1)  # each as a game of its own
    game: tuple[Blocks, Bodies] = jax.tree.map(lambda x: x[..., None], (walls, bodies))
    watched = rules.watched(*game, places, jnp.zeros_like(places[0]))
    return rules.blocks(bodies), watched.reshape(_CELLS, _CELLS), rules.sight(*game)[..., 0]


def _floor(
    size: float, walls: Blocks, objects: Blocks, bodies: Bodies, watched: np.ndarray, side: int
) -> Image.Image:
    """From above, with the cones of sight and the shadows."""
    scale, image = side / size, Image.new("RGB", (side, side), _FLOOR)
    cones = Image.fromarray(np.uint8(90) * watched).resize(image.size, Image.Resampling.BICUBIC)
    image.paste(_WATCHED, mask=cones.filter(ImageFilter.BoxBlur(0.02 * scale)))
    pen = ImageDraw.Draw(shadows := Image.new("L", image.size))
    blocks = [
        (*x, top)
        for kind, top in ((walls, WALL_HEIGHT), (objects, HEIGHT))
        for x in zip(kind.centre.T, kind.half.T, strict=True)
    ]
    for centre, half, top in blocks:
        foot = centre + half * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        tip = foot + top * _SUN
        pen.polygon(list(scale * np.ravel([*foot[:2], *tip[1:], foot[3]])), 56)
    for place, z in zip(bodies.agents.T, bodies.heights, strict=True):
        pen.circle(list(scale * (place + (z + RADIUS) * _SUN)), scale * RADIUS, 56)
    image.paste(_SHADOW, mask=shadows.filter(ImageFilter.BoxBlur(0.03 * scale)))
    return image


def _header(page: Square, title: str, colour: str, done: float, divide: float) -> None:
    def along(share: float) -> float:
        return _MARGIN + (_WIDTH - 2 * _MARGIN) * share

    page.text(_MARGIN, 0.048, title, colour, 0.046, "lm")
    page.pen.rectangle(page.at(along(0), 0.09, along(1), 0.1), GRID)
    page.pen.rectangle(page.at(along(0), 0.09, along(done), 0.1), colour)
    page.pen.line(page.at(along(divide), 0.08, along(divide), 0.11), INK, page.width(0.004))
