"""The defaults of a learner that depend on the game, and on the length of the run.

The defaults for a preset's game are part of the preset, so it means the same settings on any other
game. If the default network can't read that other game's views, the other game's own defaults
apply. If it has none, only the network changes, to the learner's own default.

A game gives the learner its defaults however it is made: as a subclass, by a factory, or inside a
wrapper that holds it as `env`.
"""

import inspect
import itertools
from collections.abc import Iterator
from dataclasses import replace

from popmarl.config import components, subclasses
from popmarl.config.components import Component
from popmarl.config.derived import SHARES, AtMost, Shortened
from popmarl.config.registry import LEARNERS, NETWORKS
from popmarl.config.sources import pair_defaults, read_source
from popmarl.core.field_types import Table
from popmarl.core.hooks import unadapted
from popmarl.envs.games.solvable import Solvable
from popmarl.envs.protocol import Env, game_type_of
from popmarl.spaces.teams import Box, Team


def game_of(env: Env) -> str | None:
    """The name of the game that this one is, extends, or holds as its `env`."""
    return next(filter(None, map(components.base_of, _inwards(env))), None)


def holds_solved(env: Env) -> bool:
    """Whether it is a solved game, or a wrapper around one, which has that one's defaults."""
    return any(isinstance(game, Solvable) for game in _inwards(env))


def _inwards(env: Env) -> Iterator[Env]:
    yield (game := unadapted(env))
    inner = getattr(game, "env", None)
    if inner is not game and hasattr(inner, "teams"):
        yield from _inwards(inner)  # type: ignore[arg-type]


def game_defaults(env: Component, learner: str | None) -> Table:
    """The `steps` and settings of a built-in learner: in the preset's game, or else in this one.

    They apply to any game whose views their network can read.
    """
    found = list(_candidates(env, learner))
    for table in found:
        if all(_reads(table.get("network", {}), team) for team in env.built.teams):
            return table
    return {key: x for table in found[:1] for key, x in table.items() if key != "network"}


def _candidates(env: Component, learner: str | None) -> Iterator[Table]:
    """A variant of a learner takes what was tuned for that one, except in a solved game."""
    kind, any_game = LEARNERS.built_in.get(learner or ""), game_type_of(env.built)
    bases = kind.__mro__[: 1 if holds_solved(env.built) else None] if kind else ()
    names = [components.label(x) for x in bases if components.base_class(x) is x]
    presets_game = env.preset and read_source(env.preset)["env"]["name"]
    for game, name in itertools.product((presets_game, game_of(env.built), any_game), names):
        if game and (table := pair_defaults(game, name)):
            yield table


def _reads(network: Table, team: Team) -> bool:
    """In a view with several parts, each gets the layers that suit it."""
    if NETWORKS.selector not in network or not isinstance(team.view, Box):
        return True
    return bool(components.build(NETWORKS, network, "learner.network").built.suits(team.view))


def inherited_defaults(kind: object) -> Table:
    """Of a built-in class, or of a subclass, the defaults that are the built-in one's."""
    if not (inspect.isclass(kind) and (base := components.base_class(kind))):
        return {}
    usual = subclasses.parameters_of(base)
    return {key: usual[key] for key in subclasses.inherited(kind, base)}


def shortened(defaults: Table, given: Table, length: int | None) -> Table:
    """The waits and intervals that were left open, cut to their share of a run of that length."""
    usual = {key: AtMost(x) for key, x in defaults.items() if key in SHARES} | given
    return {
        key: Shortened.of(most, max(int(length * SHARES[key]), 1) if length else most)
        for key, most in usual.items()
        if isinstance(most, AtMost)
    }


def with_derived(built: Component, table: Table) -> Component:
    """Validation makes plain numbers of the `table`'s derived ones. This marks them again."""
    marked = {key: value for key, value in table.items() if isinstance(value, Shortened)}
    return replace(built, options=built.options | marked)
