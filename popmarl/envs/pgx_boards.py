"""The symmetries of pgx's boards."""

import functools
import itertools

import jax.numpy as jnp
from jax import Array

from popmarl.spaces.teams import Symmetry

_OF_A_SQUARE = list(itertools.product(range(4), (False, True)))[1:]  # quarter turns, and a flip


def symmetries(game: str) -> list[Symmetry]:
    if game in ("tic_tac_toe", "othello", "go_9x9", "go_19x19"):
        return [functools.partial(_of_cells, *way) for way in _OF_A_SQUARE]
    if game == "2048":
        return [functools.partial(_of_directions, *way) for way in _OF_A_SQUARE]
    if game == "hex":  # each player keeps their own two edges
        return [functools.partial(_of_cells, 2, False)]
    return [_of_columns] if game == "connect_four" else []


def _turned(quarters: int, flip: bool, board: Array) -> Array:
    """Anticlockwise, and then from left to right."""
    board = jnp.rot90(board, quarters)
    return board[:, ::-1] if flip else board


def _of_columns(view: Array, by_action: Array) -> tuple[Array, Array]:
    return view[:, ::-1], by_action[::-1]


def _of_cells(quarters: int, flip: bool, view: Array, by_action: Array) -> tuple[Array, Array]:
    """An action is a cell, but for a last one that passes or swaps."""
    cells, rest = jnp.split(by_action, [len(view) ** 2])
    cells = _turned(quarters, flip, cells.reshape(view.shape[:2]))
    return _turned(quarters, flip, view), jnp.concatenate([cells.ravel(), rest])


def _of_directions(quarters: int, flip: bool, view: Array, by_action: Array) -> tuple[Array, Array]:
    """The actions are left, up, right and down."""
    by_action = jnp.roll(by_action, -quarters)
    return _turned(quarters, flip, view), by_action[jnp.array([2, 1, 0, 3])] if flip else by_action
