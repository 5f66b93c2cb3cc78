"""pgx's symmetries, and its games as text."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from popmarl import make_env
from popmarl.envs.conformed import wrap_for_training
from popmarl.envs.model import GameModel

KEY = jax.random.key(0)


def slow(*games):
    return [pytest.param(x, marks=pytest.mark.slow) for x in games]


@pytest.mark.parametrize(
    ("game", "count"), [("tic_tac_toe", 7), ("connect_four", 1), ("hex", 1), ("go_9x9", 7)]
)
def test_a_game_with_turned_moves_is_the_turned_game(game, count):
    env = make_env(f"pgx/{game}")
    model, team, random = GameModel(wrap_for_training(env)), env.teams[0], np.random.default_rng(0)
    actions = jnp.arange(team.actions.size)
    assert len(team.symmetries) == count
    turns = [lambda *x: x, *team.symmetries]
    places = jnp.stack(
        [turn(team.blank_observation().view, actions)[1].argsort() for turn in turns]
    )
    assert len(np.unique(places, axis=0)) == len(turns)

    @jax.jit
    def advance(states, action):
        move = jax.vmap(model.step, (0, 0, None))(states, places[:, action], KEY)
        seen = jax.vmap(model.observe)(move.state)
        return move, seen[:2], [turn(seen.view[0], seen.legal[0]) for turn in turns]

    states, legal = jax.vmap(env.reset)(jnp.stack([KEY] * len(turns))), actions < actions[-1]
    while True:
        move, seen, expected = jax.device_get(advance(states, random.choice(np.flatnonzero(legal))))
        for found, wanted in zip(seen, zip(*expected, strict=True), strict=True):
            np.testing.assert_array_equal(found, wanted)
        assert len({*zip(move.reward, move.discount, strict=True)}) == 1
        if move.last[0]:
            break
        states, legal = move.state, seen[1][0]


def test_othello_and_2048_turn_their_legal_moves_with_their_boards():
    """Neither starts from a symmetric board, so the legal moves are worked out here."""

    def slides(view):
        tiles = np.asarray(view).argmax(-1)
        pairs = [(x[:, :-1], x[:, 1:]) for x in (np.rot90(tiles, n) for n in range(4))]
        return [((b > 0) & ((a == 0) | (a == b))).any() for a, b in pairs]

    def flips(view):
        own, other = np.moveaxis(np.pad(view, [(1, 1), (1, 1), (0, 0)]), -1, 0)
        found = np.zeros_like(own)
        for way in np.argwhere(np.ones((3, 3))) - 1:
            run = np.roll(own, way, (0, 1)) & other
            for _ in range(6):
                run |= np.roll(run, way, (0, 1)) & other
            found |= np.roll(run, way, (0, 1)) & ~own & ~other
        return [*found[1:-1, 1:-1].ravel(), False]

    for game, rule in (("2048", slides), ("othello", flips)):
        model = GameModel(wrap_for_training(env := make_env(f"pgx/{game}")))
        state, step = env.reset(KEY), jax.jit(model.step)
        for key in jax.random.split(KEY, 12):
            view, legal = model.observe(state)[:2]
            for turn in [lambda *x: x, *env.teams[0].symmetries]:
                turned = turn(view, legal)
                assert turned[1].tolist() == rule(turned[0])
            state = step(state, legal.argmax(), key).state


def after(game, *moves):
    """The board's lines without their spaces, and the legal moves' names."""
    model = GameModel(wrap_for_training(env := make_env(f"pgx/{game}")))
    state, step = env.reset(KEY), jax.jit(model.step)
    for move in (*moves, None):
        legal = np.flatnonzero(model.observe(state).legal).tolist()
        names = {env.move_name(state, action): action for action in legal}
        assert len(names) == len(legal)
        state = step(state, names[move], KEY).state if move else state
    return env.board_text(state).replace(" ", "").splitlines(), set(names)


def test_stones_are_shown_where_they_were_put():
    lines, names = after("connect_four", "4", "4", "1")
    assert (lines[2], lines[-2:], names) == ("1234567", ["...O...", "X..X..."], set("1234567"))
    lines, names = after("tic_tac_toe", "c1", "a2")
    assert (lines[2:], "b3" in names, "c1" in names) == (["abc", "1..X", "2O..", "3..."], 1, 0)


PIECES = {  # some moves, a line of the board, and a move that is then legal
    "gardner_chess": (["b2b3", "a4b3", "c2b3"], "3.P...", "a5a2"),
    "animal_shogi": (["2c2b", "1a2b", "P*2c"], "b.b.", "3a3b"),
    "chess": (["e2e4", "d7d5", "e4d5"], "5...P....", "d8d5"),
    "shogi": (["7g7f", "3c3d", "8h2b+"], "b.r.....+B.", "3a2b"),
}


@pytest.mark.parametrize("game", ["gardner_chess", *slow("animal_shogi", "chess", "shogi")])
def test_pieces_move_by_their_usual_names_for_both_players(game):
    moves, line, answer = PIECES[game]
    lines, names = after(game, *moves)
    assert (line in lines, answer in names) == (True, True), (lines, names)


def test_backgammon_starts_on_its_usual_points():
    lines, names = after("backgammon")
    assert lines[3:6] == ["5X...3O.5O....2X", "", "5O...3X.5X....2O"]
    assert {name.partition("/")[0] for name in names} <= {"24", "13", "8", "6"}
