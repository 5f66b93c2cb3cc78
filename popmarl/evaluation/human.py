"""`play`: a person takes one agent of a game, and policies take the rest."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from popmarl.config.validation import validated
from popmarl.core.errors import UserError, option, unknown
from popmarl.core.experience import PyTree
from popmarl.core.field_types import as_spelled
from popmarl.core.hooks import implements
from popmarl.envs.protocol import Env, Step, game_type_of
from popmarl.evaluation import keyboard
from popmarl.evaluation.api import Options, open_target
from popmarl.evaluation.typed_moves import ENTER, QUIT, TypedMoves
from popmarl.league.table import between
from popmarl.matches.scores import make_match
from popmarl.players.who import Finder, PlayerSpec
from popmarl.policies.policy import Lineup, Policy, standing
from popmarl.policies.search import Search, can_search
from popmarl.spaces.teams import Discrete
from popmarl.training.match import EpisodeState, Move

_SIMULATIONS = 256
_VERDICTS = {1: "You win", 0: "A draw", -1: "You lose"}


def play(
    target: Any,
    /,
    team: str | None = None,
    *,
    policy: Any = None,
    against: Any = None,
    env: Mapping[str, Any] | None = None,
    seed: int = 0,
    simulations: int | None = None,
    trust: bool = False,
) -> list[float]:
    """Play in the terminal, beside `policy` and `against` the other teams. Gives your returns.

    You take the first agent of `team`, which by default is the first. Players that can search do
    so, unless `simulations` is 0.
    """
    asked = {"episodes": 1, "env": env or {}, "seed": seed, "simulations": simulations or 0}
    given = validated(Options, asked, "")
    game, own = open_target(target, given.env, find := Finder(trust))
    teams = [x.name for x in game.teams]
    if (team := teams[0] if team is None else as_spelled(team, teams)) not in teams:
        raise unknown("team", team, teams)
    actions = game.teams[teams.index(team)].actions
    if not (implements(game, Env.keyboard_controls) or isinstance(actions, Discrete)):
        raise UserError(
            "This game can't be played by hand, since its actions are not Discrete. Watch it with "
            "`popmarl watch`, or if it is your own, give it a keyboard_controls(team) method."
        )
    named = {name: policy if name == team else against for name in teams}
    lineup = standing({name: _players(game, name, who, own, find) for name, who in named.items()})
    rivals = {name: side for name, side in lineup.items() if name != team}
    usual = game.perfect_information and any(can_search(side[0]) for side in rivals.values())
    search = Search(game, _SIMULATIONS * usual if simulations is None else given.simulations)
    search.require_possible(rivals.values(), 1)
    session = _Session(game, lineup | search.lineup(rivals), team)
    keyboard.require_terminal()

    returns, screen = [], Console(highlight=False)
    with keyboard.keys() as keys, Live(console=screen, screen=True, auto_refresh=False) as live:
        live.update("Compiling...", refresh=True)
        keys = itertools.takewhile(lambda key: not session.quits(key), keys)
        for number in itertools.count():
            if (earned := session.game(number, given.seed, keys, live)) is None:
                break
            returns.append(earned)
            if not any(key in ENTER for key in keys):
                break
    if returns:
        screen.print(f"Your returns, with the {team}: {', '.join(f'{x:g}' for x in returns)}")
    return returns


def _players(env: Env, team: str, named: Any, own: PlayerSpec, find: Finder) -> Sequence[Policy]:
    """Unless named: the target's own, or else the best that the game comes with."""
    if named is None and own == "random":
        return _ready_made(env, find)[team]
    players = find(own if named is None else named, env)
    stand_ins = players.of(players.team_for(next(x for x in env.teams if x.name == team), env))
    if env.one_population or can_search(stand_ins[0]):  # named after one seat, but made for all
        return stand_ins
    if team not in (lineup := players.lineup(env)):
        if named is None:
            return _ready_made(env, find)[team]
        raise UserError(
            f"{named} has no player for the {team}. Name another, or change {option('team')}."
        )
    return lineup[team]


def _ready_made(env: Env, find: Finder) -> Lineup:
    if env.shipped_pair:
        with contextlib.suppress(UserError):  # options may give views that they weren't trained on
            make_match(env, shipped := find("pretrained", env).lineup(env), None)
            return shipped
    return find("scripted" if implements(env, Env.scripted) else "random", env).lineup(env)


class _Session:
    """Where the games are played."""

    def __init__(self, env: Any, lineup: Lineup, team: str) -> None:
        self.env, self.lineup, self.team = env, lineup, team
        self.match = match = make_match(env, lineup, None)

        def advance(
            policies: list[PyTree], game: EpisodeState, key: Array, action: Array
        ) -> tuple[EpisodeState, Move]:
            def step(state: PyTree, actions: dict[str, Array], key: Array) -> Step:
                """The team's first agent does `action`, whatever its policy says."""
                return match.env.step(state, actions | {team: actions[team].at[0].set(action)}, key)

            steered: Any = SimpleNamespace(observe=match.env.observe, step=step)
            return replace(match, env=steered).advance(policies, game, key)

        self.start, self.advance = jax.jit(match.start), jax.jit(advance)
        self.typed: TypedMoves | None = None  # while a game is waiting for a move's name

    def quits(self, key: str) -> bool:
        return self.typed.quits(key) if self.typed else key in QUIT

    def game(self, number: int, seed: int, keys: Iterator[str], live: Live) -> float | None:
        """The person's return, or None if they left. A team's policies take turns, by game."""
        policies = [side[number % len(side)].params for side in self.lineup.values()]
        key = jax.random.fold_in(jax.random.key(seed), number)
        game, heard = self.start(key), list[str]()
        has_keys = implements(self.env, Env.keyboard_controls)
        self.typed = None if has_keys else TypedMoves(self.env, self.team)
        controls = self.typed or self.env.keyboard_controls(self.team)

        def show(footer: Callable[[], str]) -> None:
            title = Text(f"You play for the {self.team}. q: quit", "bold")
            board = controls.sketch(game.state)
            live.update(Group(title, board, *map(Text, heard), Text(footer())), refresh=True)

        while not game.over:
            action = None if self.match.env.observe(game.state)[self.team].active[0] else 0
            while action is None:
                show(controls.help)
                if (pressed := next(keys, None)) is None:
                    return None
                action = controls.press(pressed)
            before, (game, move) = game, self.advance(policies, game, key, jnp.int32(action))
            heard = self._heard(heard, before.state, move)
        earned = float(game.returns[self.team])
        verdict = f"{self._verdict(game.state)}, with a return of {earned:g}. Enter: another game"
        show(lambda: verdict)
        self.typed = None
        return earned

    def _heard(self, earlier: list[str], state: PyTree, move: Move) -> list[str]:
        """The others' moves since the person's own, if the game hides nothing."""
        if not self.env.perfect_information or move.observations[self.team].active[0]:
            return []
        return earlier + [
            f"The {team} played {self.env.move_name(state, int(move.actions[team][0]))}."
            for team, seen in move.observations.items()
            if seen.active[0] and isinstance(self.match.seats[0].team.actions, Discrete)
        ]

    def _verdict(self, state: PyTree) -> str:
        """By the result against the team that did best of the others."""
        if game_type_of(self.env) != "competitive":
            return "The game is over"
        teams, side = len(self.lineup), list(self.lineup).index(self.team)
        result = float(jnp.delete(between(self.match.env.outcome(state), teams)[side], side).min())
        return _VERDICTS[(result > 0.5) - (result < 0.5)]
