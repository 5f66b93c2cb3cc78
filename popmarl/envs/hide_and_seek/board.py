"""Cells, sets of cells and lines of sight. All of the game's bit tricks are here.

A *cell* is one integer, `row * STRIDE + column`, so a move is an addition. A *cell set* has one
bit per cell, in 32-bit words.
"""

import functools
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from popmarl.arrays.batching import reduce_few

MAX_SIZE = 16  # the table of sight lines grows as the sixth power of the size
_SHIFT = 5
STRIDE = 1 << _SHIFT  # wider than any board, so that a step off the side lands on no cell
MOVES = (-STRIDE, STRIDE, -1, 1)  # up, down, left, right
FAR_AWAY = -4 * STRIDE  # a cell that is on no board, and beside none
_WORD = 32


def cell_at(row: Array, column: Array) -> Array:
    return row * STRIDE + column


def row_of(cell: Array) -> Array:
    return cell >> _SHIFT


def column_of(cell: Array) -> Array:
    return cell & (STRIDE - 1)


def row_and_column(move: Array) -> tuple[Array, Array]:
    """By how much a move changes each."""
    return jnp.sign(move) * (jnp.abs(move) == STRIDE), move * (jnp.abs(move) == 1)


def present(cell: Array) -> Array:
    """Whether a thing takes part in this game. The others lie `FAR_AWAY`."""
    return cell >= 0


def distance(a: Array, b: Array) -> Array:
    """The steps between two cells, if nothing were in the way."""
    return jnp.abs(row_of(a) - row_of(b)) + jnp.abs(column_of(a) - column_of(b))


def adjacent(a: Array, b: Array) -> Array:
    """Whether two cells share a side."""
    gap = jnp.abs(a - b)
    return (gap == 1) | (gap == STRIDE)


def among(cells: Array, things: Array) -> Array:
    """Whether each of `cells`, of any shape, holds one of `things`, [thing]."""
    found = jnp.zeros(cells.shape, bool)
    for thing in things:
        found |= cells == thing
    return found


@dataclass(frozen=True)
class Board:
    rows: int
    columns: int

    @property
    def size(self) -> int:
        """The longer side."""
        return max(self.rows, self.columns)

    @property
    def cells(self) -> Array:
        """Every cell, [row, column]."""
        return cell_at(*jnp.indices((self.rows, self.columns)))

    def inside(self, cell: Array) -> Array:
        return (cell >= 0) & (row_of(cell) < self.rows) & (column_of(cell) < self.columns)

    def pack(self, grid: Array) -> Array:
        """The cell set, [word], of a boolean grid, [row, column]."""
        bits = jnp.pad(grid.ravel(), (0, -grid.size % _WORD)).reshape(-1, _WORD)
        return (bits << jnp.arange(_WORD, dtype=jnp.uint32)).sum(-1, dtype=jnp.uint32)

    def holds(self, cell_set: Array, cell: Array) -> Array:
        """Whether the set has `cell`, which may have any shape and lie off the board."""
        found = jnp.zeros(cell.shape, bool)
        for number, word in enumerate(cell_set):
            found |= word & self._bit(cell, number) != 0
        return found & self.inside(cell)

    def add(self, cell_set: Array, cells: Array) -> Array:
        """The set with `cells`, [thing], added."""
        for cell in cells:
            cell_set |= self._bit(cell, jnp.arange(len(cell_set)))
        return cell_set

    def clear_between(self, a: Array, b: Array, obstacles: Array) -> Array:
        """Whether the segment between the centres of two cells touches no obstacle."""
        lines = jnp.asarray(_sight_lines(self.rows, self.columns))
        touched = lines[self._index(a) * (self.rows * self.columns) + self._index(b)]
        return reduce_few(jnp.logical_and, touched & obstacles == 0)

    def _index(self, cell: Array) -> Array:
        return row_of(cell) * self.columns + column_of(cell)

    def _bit(self, cell: Array, word: Array | int) -> Array:
        """The part of the set {cell} that falls in one word."""
        index = self._index(cell)
        bit = jnp.uint32(1) << (index & (_WORD - 1)).astype(jnp.uint32)
        return jnp.where(index >> _SHIFT == word, bit, 0)


@functools.cache
def _sight_lines(rows: int, columns: int) -> np.ndarray:
    """For each pair of cells, the set of other cells that their segment touches: [pair, word]."""
    row, column = (axis.ravel() for axis in np.indices((rows, columns), np.int16))
    (ar, br, cr), (ac, bc, cc) = np.ix_(row, row, row), np.ix_(column, column, column)
    in_bounds = ((cr - ar) * (cr - br) <= 0) & ((cc - ac) * (cc - bc) <= 0)
    # A line meets a unit square when the square's centre is no further from it than a corner
    # can reach. Both sides are multiplied by twice the segment's length, to stay in integers.
    apart = 2 * np.abs((br - ar) * (cc - ac) - (bc - ac) * (cr - ar))
    reach = np.abs(br - ar) + np.abs(bc - ac)
    is_end = ((cr == ar) & (cc == ac)) | ((cr == br) & (cc == bc))
    touched = (in_bounds & (apart <= reach) & ~is_end).reshape(-1, len(row))
    padded = np.pad(touched, ((0, 0), (0, -len(row) % _WORD)))
    return np.packbits(padded, axis=-1, bitorder="little").view("<u4")
