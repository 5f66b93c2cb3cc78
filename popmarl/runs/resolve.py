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
from popmarl.runs.sources import Table, pair_defaults, read_source
from popmarl.runs.validation import require_table, validated
from popmarl.settings import require_divisor
from popmarl.spaces import Box, Discrete, Team
from popmarl.training.round import steps_per_update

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
    learner = _build_learner(env, table["learner"], "learner")
    teams = _build_teams(env, learner, table["teams"])
    built = {"env": env, "learner": learner, "teams": teams, "league": league}
    config = validated(Config, table | built, "")
    if "steps" not in table:
        config = replace(config, steps=Derived(_default_steps(config)))
    config = _with_intervals(config)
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
    defaults = pair_defaults(env.name, components.label(table["name"]))
    defaults.pop("steps", None)
    return components.build(LEARNERS, overlay_component(defaults, table), key)


def _build_teams(env: Component, shared: Component, table: object) -> dict[str, TeamSettings]:
    teams, names = {}, [team.name for team in env.built.teams]
    for name, settings in require_table(table, "teams").items():
        if name not in names:
            raise unknown("team", name, names)
        key = f"teams.{name}.learner"
        if stray := require_table(settings, f"teams.{name}").keys() - {"learner"}:
            raise unknown("setting", f"teams.{name}.{min(stray)}", [key])
        own = settings.get("learner", {})
        learner = _build_learner(env, overlay_component(to_table(shared, with_code=True), own), key)
        if learner.name == shared.name:
            learner = replace(learner, options=_only_set(learner.options, own))
        teams[name] = TeamSettings(learner)
    return teams


def _only_set(options: Table, own: Table) -> Table:
    """Only what a team set itself, so that later changes to [learner] still reach it."""

    def kept(name: str, value: Any) -> Any:
        if isinstance(value, Component) and value.selector not in own[name]:
            return _only_set(value.options, own[name])
        return value

    return {name: kept(name, value) for name, value in options.items() if name in own}


def _default_steps(config: Config) -> int:
    """The steps that suit this game and learner; with two learners, the fewer."""
    names = (config.teams.get(team, config).learner.name for team in learners(config))
    return min(int(pair_defaults(config.env.name, n).get("steps", config.steps)) for n in names)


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
    horizon = config.horizon or Derived(config.steps)
    return replace(config, horizon=horizon, league=league, log=replace(log, every=every))


def _require_fit(learner: Component, team: Team) -> None:
    def fits(candidate: object) -> bool:
        return isinstance(team.actions, getattr(candidate, "action_spaces", (Discrete, Box)))

    if not fits(learner.built):
        kind = "discrete" if isinstance(team.actions, Discrete) else "continuous"
        others = [name for name, made in LEARNERS.built_in.items() if fits(made)]
        raise UserError(
            f"{learner.name} can't play the {kind} actions of the team {team.name!r}. "
            f"Choose a learner that can: {', '.join(others)}."
        )


def _check_together(config: Config) -> None:
    """Refuse settings that are each fine alone."""
    sizes = []
    for team, learner in zip(config.env.built.teams, learners(config).values(), strict=True):
        _require_fit(config.teams.get(team.name, config).learner, team)
        check_population(learner.hyperparameters, config.population)
        require_divisor("league.groups", config.league.groups or 1, "num_envs", learner.num_envs)
        sizes.append(steps_per_update(learner))
    if math.lcm(*sizes) > _MAX_ROUND_STRETCH * max(sizes):
        raise UserError(
            f"The teams update every {' and '.join(map(str, sizes))} steps (num_envs × "
            f"rollout_length), and so line up only every {math.lcm(*sizes)}. "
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
