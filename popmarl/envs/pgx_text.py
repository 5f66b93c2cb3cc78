"""pgx's games as text, for `popmarl play`: their boards, and the names of their moves.

pgx turns a board to face the player on turn. Here the first player always sits at the bottom.
"""

import string
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

_LETTERS = string.ascii_lowercase
_STONES = ("tic_tac_toe", "connect_four", "othello", "hex", "go_9x9", "go_19x19")
_CHESS_SIZES = {"chess": 8, "gardner_chess": 5}
_SHOGI = {  # the ranks, and the pieces by their numbers
    "shogi": (9, ["P", "L", "N", "S", "B", "R", "G", "K", "+P", "+L", "+N", "+S", "+B", "+R"]),
    "animal_shogi": (4, ["P", "B", "R", "K", "+P"]),
}
_WORDS = {
    "2048": ("left", "up", "right", "down"),
    "kuhn_poker": ("bet", "pass"),
    "leduc_holdem": ("call", "raise", "fold"),
}
_POINTS, _DIE = 24, 6  # of backgammon


def board(game: str, state: Any, first_moves: bool) -> str:
    """`state` is pgx's own."""
    if game in _STONES:
        return _stones(game, state.observation, first_moves)
    if game in _CHESS_SIZES:
        return _chess(state._x.board if game == "chess" else state._board, game, first_moves)
    if game in _SHOGI:
        own = (state._x.board, state._x.hand) if game == "shogi" else (state._board, state._hand)
        return _shogi(game, *own, first_moves)
    if game == "2048":
        tiles = [[str(2**x) if x else "." for x in row] for row in state.observation.argmax(-1)]
        return "\n".join("".join(f"{tile:>7}" for tile in row) for row in tiles)
    if game == "backgammon":
        return _backgammon(state.observation)
    return f"Your view, as pgx gives it:\n{state.observation.astype(int)}"


def move(game: str, state: Any, first_moves: bool, action: int) -> str:
    if game == "connect_four":
        return str(action + 1)
    if game in _STONES:
        row, column = divmod(action, size := len(state.observation))
        return f"{_LETTERS[column]}{row + 1}" if row < size else "swap" if game == "hex" else "pass"
    if game in _CHESS_SIZES:
        return _chess_move(game, first_moves, action)
    if game in _SHOGI:
        return _shogi_move(game, state, first_moves, action)
    if game == "backgammon":
        start, die = divmod(action, _DIE)
        return f"{'bar' if start == 1 else _POINTS + 2 - start}/{die + 1}" if start else "pass"
    return _WORDS[game][action] if game in _WORDS else str(action)


def _grid(cells: Any, columns: Iterable[object], rows: Iterable[object], slant: int = 0) -> str:
    def line(label: object, marks: Iterable[object]) -> str:
        return f"{label:>2} " + "".join(f"{mark:>3}" for mark in marks)

    pairs = enumerate(zip(rows, cells, strict=False))
    return "\n".join([line("", columns), *(" " * (slant * n // 2) + line(*x) for n, x in pairs)])


def _stones(game: str, view: np.ndarray, first_moves: bool) -> str:
    """The view's first plane has the stones of the player on turn, and its second the other's."""
    own, other = "XO" if first_moves else "OX"
    cells = np.where(view[..., 0], own, np.where(view[..., 1], other, "."))
    (rows, columns), key = cells.shape, "The first player is X."
    if game == "connect_four":
        return f"{key}\n\n{_grid(cells, range(1, columns + 1), [''] * rows)}"
    key += " X joins the top and the bottom, and O the two sides." * (game == "hex")
    return f"{key}\n\n{_grid(cells, _LETTERS[:columns], range(1, rows + 1), 3 * (game == 'hex'))}"


def _chess(pieces: np.ndarray, game: str, first_moves: bool) -> str:
    """`pieces` go file by file, and are positive for the player on turn."""
    size = _CHESS_SIZES[game]
    ranks = pieces.reshape(size, size).T
    cells = np.array(list(".PNBRQKkqrbnp"))[ranks[::-1] if first_moves else -ranks]
    key = "The first player has the capitals."
    return f"{key}\n\n{_grid(cells, _LETTERS[:size], range(size, 0, -1))}"


def _chess_move(game: str, first_moves: bool, action: int) -> str:
    """As in e2e4. A pawn becomes a queen, unless a letter for another piece follows."""
    from pgx import gardner_chess
    from pgx._src.games import chess

    made = (chess if game == "chess" else gardner_chess).Action._from_label(jnp.int32(action))
    size, piece = _CHESS_SIZES[game], int(made.underpromotion)
    squares = (divmod(int(x), size) for x in (made.from_, made.to))
    names = (
        f"{_LETTERS[file]}{rank + 1 if first_moves else size - rank}" for file, rank in squares
    )
    return "".join(names) + ("rbn"[piece] if piece >= 0 else "")


def _shogi(game: str, pieces: np.ndarray, hands: np.ndarray, first_moves: bool) -> str:
    """`pieces` go file by file from the right, and those of the player on turn count first."""
    ranks, names = _SHOGI[game]
    sides = [names, [name.lower() for name in names]][:: 1 if first_moves else -1]
    cells = np.array([*sides[0], *sides[1], "."])[pieces if first_moves else pieces[::-1]]
    cells = cells.reshape(-1, ranks).T[:, ::-1]
    held = " ".join(x for side, hand in zip(sides, hands, strict=True) for x in _held(side, hand))
    key = f"The first player has the capitals. In hand: {held or 'nothing'}"
    return f"{key}\n\n{_grid(cells, range(cells.shape[1], 0, -1), _LETTERS)}"


def _held(names: Sequence[str], counts: np.ndarray) -> list[str]:
    return [name for name, count in zip(names, counts, strict=False) for _ in range(count)]


def _shogi_move(game: str, state: Any, first_moves: bool, action: int) -> str:
    """As in 7g7f, with a + to promote. A drop is as in P*5e."""
    from pgx import animal_shogi
    from pgx._src.games import shogi

    if game == "shogi":
        made = shogi.Action._from_dlshogi_action(state._x, action)
        dropped, promotes, squares = made.piece, bool(made.is_promotion), state._x.board.size
    else:
        made = animal_shogi.Action._from_label(jnp.int32(action))
        dropped, promotes, squares = made.drop_piece, False, state._board.size
    ranks, names = _SHOGI[game]

    def square(number: Any) -> str:
        file, rank = divmod(int(number) if first_moves else squares - 1 - int(number), ranks)
        return f"{file + 1}{_LETTERS[rank]}"

    start = f"{names[int(dropped)]}*" if made.is_drop else square(made.from_)
    return start + square(made.to) + "+" * promotes


def _backgammon(view: np.ndarray) -> str:
    """From the side of the player on turn, as players number the points."""
    points, (bar, their_bar, off, their_off), dice = np.split(view, [_POINTS, _POINTS + 4])
    marks = [f"{abs(x)}{'X' if x > 0 else 'O'}" if x else "." for x in points]
    numbers = list(range(_POINTS, 0, -1))
    halves: tuple[Sequence[object], ...] = (
        numbers[11::-1],
        marks[11::-1],
        [],
        marks[12:],
        numbers[12:],
    )
    return "\n".join(
        [
            "X is on turn, and moves towards 1. A move is a point and a die, as in 13/5.\n",
            *("".join(f"{x:>4}" for x in line) for line in halves),
            f"\nBar: {bar} X, {-their_bar} O.  Off: {off} X, {-their_off} O.  "
            f"Dice: {' '.join(_held('123456', dice))}",
        ]
    )
