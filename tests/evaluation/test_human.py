"""`popmarl play`, through a pseudo-terminal."""

import contextlib
import dataclasses
import os
import pty
import re
import select
import signal
import sys
import termios

import jax
import pytest

import popmarl
from popmarl.envs.hide_and_seek.console import sketch
from popmarl.envs.hide_and_seek.state import HIDERS, SEEKERS
from popmarl.evaluation.human import _players
from popmarl.evaluation.typed_moves import TypedMoves
from popmarl.players.who import Finder
from tests.commands import started

# A hider can drag the box into the door and lock it before the seeker wakes.
ARENA = "..#...S\n.H+B...\n..#....\n"
FORT = "d" + "\x1b[1;2D" + "x" + "e" + "\x1b[A"  # the x is no key of the game
ROOMS = "hide_and_seek/rooms env.map=arena.txt env.preparation_steps=4 env.seeking_steps=12"
WAIT_SECONDS = 120


class Terminal:
    def __init__(self, folder, *words, game=ROOMS):
        (folder / "arena.txt").write_text(ARENA)
        self.master, self.slave = pty.openpty()
        self.found, self.shown = termios.tcgetattr(self.slave), ""
        command = [sys.executable, "-m", "popmarl", "play", *game.split(), *words]
        # A session's leader takes the first terminal that it opens, and so gets its Ctrl-C.
        name, size = os.ttyname(self.slave), {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
        shell = ["sh", "-c", 'exec "$@" <"$0" >"$0"', name, *command]
        self.process = started(*shell, cwd=folder, env=size, start_new_session=True)

    def expect(self, text):
        """The screen on which it appears."""
        while text not in (plain := re.sub(r"\x1b\[[0-9;]*m", "", self.shown)):
            assert select.select([self.master], [], [], WAIT_SECONDS)[0], (text, plain)
            self.shown += os.read(self.master, 1 << 16).decode()
        return plain

    def type(self, keys):
        self.shown = ""
        os.write(self.master, keys.encode())

    def require_left_as_found(self, status):
        self.expect("\x1b[?1049l")  # the usual screen is back,
        self.expect("\x1b[?25h")  # and so is the cursor
        said = self.process.communicate(timeout=WAIT_SECONDS)[1]
        assert (self.process.returncode, "Traceback" in said) == (status, False), said
        assert termios.tcgetattr(self.slave) == self.found


@pytest.fixture
def playing(tmp_path):
    with contextlib.ExitStack() as stack:
        # A shell's background job ignores Ctrl-C, and would pass that on.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGINT, before)

        def start(*words, **game):
            terminal = Terminal(tmp_path, *words, **game)
            stack.callback(os.close, terminal.master)
            stack.callback(os.close, terminal.slave)
            stack.callback(terminal.process.kill)
            return terminal

        yield start


def test_a_person_builds_a_fort_and_wins_a_whole_game_and_then_loses_one(playing):
    terminal = playing("--against", "scripted")
    assert " S " not in terminal.expect("space: wait").partition("@ you")[0]  # behind the wall
    assert termios.tcgetattr(terminal.slave) != terminal.found
    terminal.type(FORT)
    terminal.expect(" @ [h]")
    terminal.type(" " * 12)
    terminal.expect("You win, with a return of 12. Enter: another game")
    terminal.type("\n" + "DDwd" + " " * 12)
    terminal.expect("You lose, with a return of -12")
    terminal.type("q")
    terminal.expect("Your returns, with the hiders: 12, -12")
    terminal.require_left_as_found(0)


@pytest.mark.promise
def test_a_person_types_moves_of_connect_four_and_loses_to_the_shipped_player(playing):
    terminal = playing(game="pgx/connect_four")
    terminal.expect("Legal moves: 1 2 3 4 5 6 7")
    terminal.type("8\n")
    terminal.expect("8 is not a legal move")
    terminal.type("2\x7f1\n")
    assert "X  .  ." in terminal.expect("The second played ")
    terminal.type("1\n7\n" * 5 + "2\n6\n" * 5)
    terminal.expect("You lose, with a return of -1")
    terminal.type("q")
    terminal.expect("Your returns, with the first: -1")
    terminal.require_left_as_found(0)


def test_a_policy_of_one_population_is_the_opponent_whichever_seat_it_is_named_after():
    env, find = popmarl.make_env("pgx/connect_four"), Finder(False)
    shipped = popmarl.load_policy("pretrained:connect_four")
    policy = dataclasses.replace(shipped, team=env.teams[0])
    for named, own in ((policy, "random"), (None, policy)):
        assert _players(env, "second", named, own, find) == [policy]


def test_typed_moves_show_only_the_view_and_take_only_legal_moves():
    env = popmarl.make_env("games/kuhn_poker")
    states = [env.reset(jax.random.key(x)) for x in range(12)]
    boards = {TypedMoves(env, "first").sketch(state).plain for state in states}
    assert len(boards) == 3  # for its own three cards, whatever the other holds
    controls = TypedMoves(env, "first")
    controls.sketch(states[0])
    assert [controls.press(x) for x in "2\n 1\n"] == [None] * 4 + [1]
    assert (controls.quits("q"), controls.press("e"), controls.quits("q")) == (True, None, False)


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM"])
def test_an_interruption_leaves_the_terminal_as_it_was(playing, how):
    terminal = playing("--team", "seekers")  # against the shipped policies
    assert "Step 4 of 16" in terminal.expect("space: wait")  # a seeker sleeps through the start
    terminal.type("\x03" if how == "Ctrl-C" else "")
    if how == "SIGTERM":
        terminal.process.terminate()
    terminal.require_left_as_found(128 + (signal.SIGINT if how == "Ctrl-C" else signal.SIGTERM))


def test_the_board_shows_only_what_the_agent_knows():
    env = popmarl.make_env("hide_and_seek/rooms", map="H.#B.\n..+.R\n..#.S\n", hidden_objects=True)
    state = env.reset(jax.random.key(0))
    hider, seeker = (
        sketch(env.rules, state, x).plain.splitlines()[2:-1] for x in (HIDERS, SEEKERS)
    )
    assert hider == ["| @  . ###      |", "| .  .  .       |", "| .  . ###    S |"]
    assert seeker == ["| H    ###[ ] . |", "|       .  . /_||", "|      ### .  @ |"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["hide_and_seek/quadrant"], "needs a terminal"),
        (["classic/pendulum"], "can't be played by hand"),
        (["games/kuhn_poker", "--simulations", "8"], "would see whatever the game hides"),
        (["hide_and_seek/quadrant", "--team", "hider"], "Did you mean 'hiders'"),
        (["hide_and_seek/rooms", "--against", "pretrained:fort"], "trained on views of shape"),
        (["hide_and_seek/quadrant", "--against", "pretrained:fort/hiders"], "no player for the"),
    ],
)
def test_a_game_that_cant_be_played_is_refused(command, words, message):
    status, _, said = command("play", *words)
    assert (status, message in said) == (2, True), said
