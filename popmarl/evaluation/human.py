"""`play`: a person takes one agent of hide-and-seek, and policies take the rest."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from popmarl.config.validation import validated
from popmarl.envs.hide_and_seek import console
from popmarl.envs.hide_and_seek.game import SIDES, HideAndSeek
from popmarl.envs.hide_and_seek.rules import LockingRules
from popmarl.envs.protocol import Step
from popmarl.errors import UserError, option, unknown
from popmarl.evaluation import keyboard, player_spec
from popmarl.evaluation.api import Options, open_target
from popmarl.evaluation.policy import Lineup, is_finite
from popmarl.evaluation.scores import make_match
from popmarl.experience import PyTree
from popmarl.field_types import as_spelled
from popmarl.training.match import EpisodeState

_QUIT, _AGAIN = ("q", "Q"), ("\n", "\r")
_VERDICTS = {1.0: "You win", 0.5: "A draw", 0.0: "You lose"}


def play(
    target: Any,
    /,
    team: str = "hiders",
    *,
    policy: Any = None,
    against: Any = None,
    env: Mapping[str, Any] | None = None,
    seed: int = 0,
    trust: bool = False,
) -> list[float]:
    """Play in the terminal, beside `policy` and `against` the other team. Gives your returns."""
    given = validated(Options, {"episodes": 1, "env": env or {}, "seed": seed}, "")
    game, own = open_target(target, given.env, trust)
    if not isinstance(game, HideAndSeek):
        raise UserError("Only hide-and-seek can be played by hand. Try hide_and_seek/quadrant.")
    if (team := as_spelled(team, SIDES)) not in SIDES:
        raise unknown("team", team, SIDES)
    (rivals,) = SIDES.keys() - {team}
    lineup = {
        name: _players(game, name, named, own, trust)
        for name, named in ((team, policy), (rivals, against))
    }
    session = _Session(game, lineup, team)
    keyboard.require_terminal()

    returns, screen = [], Console(highlight=False)
    with keyboard.keys() as keys, Live(console=screen, screen=True, auto_refresh=False) as live:
        live.update("Compiling...", refresh=True)
        keys = itertools.takewhile(lambda key: key not in _QUIT, keys)
        for number in itertools.count():
            if (earned := session.game(number, given.seed, keys, live)) is None:
                break
            returns.append(earned)
            if not any(key in _AGAIN for key in keys):
                break
    if returns:
        screen.print(f"Your returns, with the {team}: {', '.join(f'{x:g}' for x in returns)}")
    return returns


def _players(env: Any, team: str, named: Any, own: player_spec.PlayerSpec, trust: bool) -> Any:
    """Unless named: the target's own, or else the shipped policies, or else the script."""
    if named is None:
        lineup = {} if own == "random" else player_spec.find(own, env, trust)
        lineup = lineup if team in lineup else _shipped_or_scripted(env)
    elif team not in (lineup := player_spec.find(named, env, trust)):
        raise UserError(
            f"{named} has no player for the {team}. Name another, or change {option('team')}."
        )
    if not (sound := list(filter(is_finite, lineup[team]))):
        raise UserError(
            f"The {team} have all diverged. Name others, "
            f"with {option('policy')} or {option('against')}."
        )
    return sound


def _shipped_or_scripted(env: Any) -> Lineup:
    try:
        make_match(env, shipped := player_spec.find("pretrained", env, trust=False), None)
    except UserError:  # these options give views that they weren't trained on
        return player_spec.find("scripted", env, trust=False)
    return shipped


@dataclass(frozen=True)
class _Steered:
    """The game, with one team's first agent doing `action` whatever its policy says."""

    env: Any
    team: str
    action: Array

    def observe(self, state: PyTree) -> PyTree:
        return self.env.observe(state)

    def step(self, state: PyTree, actions: dict[str, Array], key: Array) -> Step:
        steered = actions | {self.team: actions[self.team].at[0].set(self.action)}
        step: Step = self.env.step(state, steered, key)
        return step


class _Session:
    """Where the games are played."""

    def __init__(self, env: Any, lineup: Lineup, team: str) -> None:
        self.env, self.lineup, self.team = env, lineup, team
        match = make_match(env, lineup, None)

        def advance(
            policies: list[PyTree], game: EpisodeState, key: Array, action: Array
        ) -> EpisodeState:
            steered: Any = _Steered(env, team, action)
            return replace(match, env=steered).advance(policies, game, key)[0]

        self.start, self.advance = jax.jit(match.start), jax.jit(advance)

    def game(self, number: int, seed: int, keys: Iterator[str], live: Live) -> float | None:
        """The person's return, or None if they left. A team's policies take turns, by game."""
        sides = [self.lineup[name] for name in SIDES]
        policies = [side[number % len(side)].params for side in sides]
        key, side = jax.random.fold_in(jax.random.key(seed), number), SIDES[self.team]
        game, rules, switch = self.start(key), self.env.rules, False
        switches = console.SWITCH if isinstance(rules, LockingRules) else ()
        presses = (key for key in keys if key in console.ACTIONS or key in switches)

        def show(footer: str) -> None:
            title = Text(f"You play for the {self.team}. q: quit", "bold")
            board = console.sketch(rules, game.state, side)
            live.update(Group(title, board, Text(footer)), refresh=True)

        while not game.over:
            action = 0
            if self.team == "hiders" or game.length >= rules.preparation_steps:
                show(console.help_for(rules, switch))
                if (pressed := next(presses, None)) is None:
                    return None
                if pressed in switches:
                    switch = not switch
                    continue
                action = console.action_for(pressed, switch)
            game = self.advance(policies, game, key, jnp.int32(action))
        earned, outcome = float(game.returns[self.team]), float(self.env.outcome(game.state))
        verdict = _VERDICTS[outcome if self.team == "hiders" else 1 - outcome]
        show(f"{verdict}, with a return of {earned:g}. Enter: another game")
        return earned
