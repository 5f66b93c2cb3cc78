"""From a preset, a file and overrides to a checked `Config`."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from popmarl.envs.contract import check_teams
from popmarl.envs.protocol import Env
from popmarl.errors import UserError, unknown
from popmarl.hyperparameters import check_population
from popmarl.runs import components
from popmarl.runs.components import ENVS, LEARNERS, MATCHMAKERS, Component
from popmarl.runs.config import (
    Config,
    Derived,
    TeamSettings,
    device_count,
    learners,
    round_steps,
    rounds_in,
    to_table,
)
from popmarl.runs.devices import claim_cores
from popmarl.runs.layering import overlay, overlay_component
from popmarl.runs.sources import Table, learner_defaults, read_source
from popmarl.runs.validation import require_table, validated
from popmarl.settings import require_divisor
from popmarl.training.round import steps_per_round

_BASE = {"env": {}, "learner": "ppo", "teams": {}, "league": {"matchmaking": "pfsp"}}
_GROUPS = 4
_SNAPSHOT_ROUNDS = 10
_MAX_ROUNDS = 2**31 - 1
_MAX_ROUND_STRETCH = 64  # how much longer than the longest rollout a round may be


def configure(source: str | Path | Config | None = None, /, **overrides: Any) -> Config:
    """Settings from a preset's name, a TOML file or another `Config`, with overrides on top.

    Overrides are nested tables, `league={"snapshots": 8}`, or dotted keys,
    `**{"league.snapshots": 8}`.
    """
    if isinstance(source, Config):
        table = to_table(source, with_code=True, derived=False)
    elif isinstance(source, str | Path):
        table = read_source(source)
    elif source is None:
        table = {}
    else:
        raise UserError("configure takes a preset, a file or a Config. Pass settings as keywords.")
    return resolve(table, overrides)


def make_env(name: Any, /, **options: Any) -> Env:
    """The environment of that name, or made by that factory, with its options."""
    claim_cores()
    env: Env = _build_env(components.as_table(name) | options).built
    return env


def resolve(*layers: Mapping[str, Any]) -> Config:
    """The settings that result from laying each table over the ones before it."""
    table: Table = {}
    for layer in (_BASE, *layers):
        table = overlay(table, layer)
    # Before any of the user's code is imported, since that may start JAX.
    with contextlib.suppress(ValueError):  # a wrong count gets its message below
        devices = device_count(table.get("devices", "auto"))
        claim_cores(devices if isinstance(devices, int) else 1)

    env = _build_env(table["env"])
    league = require_table(table["league"], "league")
    league["matchmaking"] = components.build(
        MATCHMAKERS, league["matchmaking"], "league.matchmaking"
    )
    built = {
        "env": env,
        "learner": _build_learner(env, table["learner"], "learner"),
        "teams": _build_teams(env, table),
        "league": league,
    }
    config = _with_intervals(validated(Config, table | built, ""))
    _check_together(config)
    return config


def _build_env(table: Table) -> Component:
    if "name" not in table:
        raise UserError(
            "No environment is set. Name a preset, such as hide-and-seek, or set env.name. "
            "`popmarl list` shows both."
        )
    env = components.build(ENVS, table, "env")
    check_teams(env.built)
    return env


def _build_learner(env: Component, table: Table, key: str) -> Component:
    defaults = learner_defaults(env.name, components.label(table["name"]))
    return components.build(LEARNERS, overlay_component(defaults, table), key)


def _build_teams(env: Component, table: Table) -> dict[str, TeamSettings]:
    teams, names = {}, [team.name for team in env.built.teams]
    for name, settings in require_table(table["teams"], "teams").items():
        if name not in names:
            raise unknown("team", name, names)
        key = f"teams.{name}.learner"
        if stray := require_table(settings, f"teams.{name}").keys() - {"learner"}:
            raise unknown("setting", f"teams.{name}.{min(stray)}", [key])
        own = settings.get("learner", {})
        learner = _build_learner(env, overlay_component(table["learner"], own), key)
        if learner.name == components.label(table["learner"]["name"]):
            # Keep only what the team set, so that later changes to [learner] still reach it.
            options = {name: value for name, value in learner.options.items() if name in own}
            learner = replace(learner, options=options)
        teams[name] = TeamSettings(learner)
    return teams


def _with_intervals(config: Config) -> Config:
    """Fix what the user left open, so that a longer or resumed run keeps the same rhythm."""
    league, log, steps = config.league, config.log, round_steps(config)
    sizes = (learner.num_envs for learner in learners(config).values())
    league = replace(
        league,
        groups=league.groups or Derived(math.gcd(_GROUPS, *sizes)),
        snapshot_every=league.snapshot_every or Derived(_SNAPSHOT_ROUNDS * steps),
    )
    every = log.every or Derived(-(-rounds_in(config, config.steps) // log.points) * steps)
    return replace(config, league=league, log=replace(log, every=every))


def _check_together(config: Config) -> None:
    """Refuse settings that are each fine alone."""
    sizes = []
    for learner in learners(config).values():
        check_population(learner.hyperparameters, config.population)
        require_divisor("league.groups", config.league.groups or 1, "num_envs", learner.num_envs)
        sizes.append(steps_per_round([learner]))
    if round_steps(config) > _MAX_ROUND_STRETCH * max(sizes):
        raise UserError(
            f"The teams update every {' and '.join(map(str, sizes))} steps (num_envs × "
            f"rollout_length), and so line up only every {round_steps(config)}. "
            "Make one a multiple of the other."
        )
    intervals = {"steps": config.steps, "league.snapshot_every": config.league.snapshot_every}
    for key, steps in intervals.items():
        if rounds_in(config, steps) > _MAX_ROUNDS:
            raise UserError(f"{key} is more than {_MAX_ROUNDS} rounds. Lower it.")
    try:
        config.to_toml()
    except TypeError as error:
        raise UserError(f"An option can't be stored: {error}. Build it in your factory.") from None
