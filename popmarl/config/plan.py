"""The `Plan`: all that follows from a run's settings, worked out once.

The packages between this one and `runner` take the plan, and never the `Config`. The other
functions here also serve the checks in this package, which come before there is a plan.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from popmarl.arrays.tuning import Tuning
from popmarl.config.components import Component, is_users_code
from popmarl.config.layering import overlay_component
from popmarl.config.registry import PARTS
from popmarl.config.schema import (
    CheckpointSettings,
    Config,
    LogSettings,
    PartnerSettings,
    TeamSettings,
    to_table,
)
from popmarl.config.trust import code_in
from popmarl.core.field_types import Table
from popmarl.core.hooks import unadapted
from popmarl.core.hyperparameters import amounts, bounds
from popmarl.curricula.curriculum import Curriculum
from popmarl.envs.games.solvable import Solvable
from popmarl.envs.protocol import Env, game_type_of, statistic_names
from popmarl.league.league import League
from popmarl.league.matchmaking import Latest, ranked
from popmarl.league.pbt import Pbt
from popmarl.league.seats import OWN_POOLS, Partners
from popmarl.learners.mixture import Mixture
from popmarl.learners.protocol import Learner, Player
from popmarl.runtime import program_cache
from popmarl.spaces.teams import Team
from popmarl.training.acting import baseline_player, is_baseline
from popmarl.training.league_evaluation import EvaluationSettings
from popmarl.training.round import steps_per_round
from popmarl.training.testing import TestSettings


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """Dictionaries are by team, in the environment's order. Steps are those of one member."""

    # Who plays what
    env: Env
    population: int
    players: dict[str, Player]  # who acts for each team, frozen or not
    learners: dict[str, Learner]  # of the populations that learn
    population_of: dict[str, str]  # the team whose population plays for this one
    teams: dict[str, TeamSettings]  # of every team, though it may have set nothing
    partner_settings: PartnerSettings | None
    league: League
    partner: Player | None  # who acts for the league's partners
    diversity: float
    curriculum: Curriculum | None
    evaluation: EvaluationSettings
    tests: TestSettings | None
    pbt: dict[str, Pbt]  # empty if it is off

    # For how long
    steps: int  # as they were asked for
    rounds: int  # that hold them
    round_steps: int
    log_rounds: int  # between log points
    horizon: int
    shaping_steps: int

    # How it is run
    seed: int | tuple[int, ...]
    seed_count: int
    devices: int | str
    devices_per_member: int
    deterministic: bool
    tuning: Tuning
    log: LogSettings
    checkpoint: CheckpointSettings

    # How it is written down
    settings: Table  # only to store, show and compare them
    toml: str  # the text of `config.toml`
    env_setting: Component
    learner_settings: dict[str, Table]  # each team's, in full
    code: dict[str, Any]  # the user's own that the settings name, by its label

    @property
    def partners(self) -> Partners | None:
        return self.league.partners

    def learns(self, team: str) -> bool:
        """Whether the population that plays for this team does."""
        return self.population_of[team] in self.learners

    @property
    def all_learn(self) -> bool:
        return all(map(self.learns, self.players))

    @property
    def tries_responses(self) -> bool:
        """Whether the panel measures a lower bound on exploitability."""
        is_open = self.league.competitive and not isinstance(self.env, Solvable)
        return is_open and self.all_learn and bool(self.league.responding.any())

    @functools.cached_property
    def statistics(self) -> list[str]:
        """The names of the game's."""
        return program_cache.call(statistic_names, self.env)

    @functools.cached_property
    def ranked(self) -> np.ndarray:
        """Which members are meant to be good, and are no exploiters: [member] bool."""
        return np.asarray(ranked(self.league.matchmaker, self.population))


def make_plan(config: Config) -> Plan:
    env, learning = config.env.built, learners(config)
    names = [team.name for team in env.teams]
    return Plan(
        env=env,
        population=config.population,
        players={name: _player(config, name) for name in names},
        learners=learning,
        population_of={name: _population_of(config, name) for name in names},
        teams={name: _team(config, name) for name in names},
        partner_settings=config.partners,
        league=_league(config),
        partner=_partner(config),
        diversity=config.league.diversity,
        curriculum=config.curriculum.built if config.curriculum.built.replay_share else None,
        evaluation=_evaluation(config),
        tests=_tests(config),
        pbt={name: _pbt(config, x) for name, x in learning.items() if config.pbt.enabled},
        steps=config.steps,
        rounds=rounds_in(config, config.steps),
        round_steps=round_steps(config),
        log_rounds=rounds_in(config, config.log.every),
        horizon=config.horizon or config.steps,
        shaping_steps=config.shaping_steps or 0,
        seed=config.seed,
        seed_count=1 if isinstance(config.seed, int) else len(config.seed),
        devices=config.devices,
        devices_per_member=config.devices_per_member,
        deterministic=config.deterministic,
        tuning=config.tuning,
        log=config.log,
        checkpoint=config.checkpoint,
        settings=to_table(config),
        toml=config.to_toml(),
        env_setting=config.env,
        learner_settings={name: _learner_table(config, name) for name in names},
        code=code_in(config),
    )


def _team(config: Config, name: str) -> TeamSettings:
    return config.teams.get(name, TeamSettings())


def _population_of(config: Config, team: str) -> str:
    """The team whose population plays for this one."""
    return str(config.env.built.teams[0].name) if config.league.symmetric else team


def learner_setting(config: Config, team: str) -> Component:
    own = _team(config, _population_of(config, team))
    return own.learner or config.learner


def _learner_table(config: Config, team: str) -> Table:
    return overlay_component(to_table(config.learner), to_table(learner_setting(config, team)))


def learners(config: Config) -> dict[str, Learner]:
    """The learner of each population that learns, in the environment's order of teams."""
    return {
        name: learner_setting(config, name).built
        for name in (team.name for team in config.env.built.teams)
        if name == _population_of(config, name) and not _team(config, name).frozen
    }


def rounds_in(config: Config, steps: int | None) -> int:
    """How many whole rounds hold that many steps of one member."""
    assert steps is not None, "configure() resolves every interval"
    return -(-steps // round_steps(config))


def round_steps(config: Config) -> int:
    return steps_per_round(learners(config).values())


def _player(config: Config, team: str) -> Player:
    if is_baseline((own := _team(config, team)).init_from):
        return baseline_player(str(own.init_from), config.env.built)
    return _seated(learner_setting(config, team), own.mixture if own.frozen else None)


def _seated(learner: Component, mixture: int | None) -> Player:
    built: Learner = learner.built
    return Mixture(built, mixture) if mixture else built


def _pbt(config: Config, learner: Learner) -> Pbt:
    limits = bounds(learner.hyperparameters, config.pbt.bounds)
    return Pbt(rounds_in(config, config.pbt.every), limits, amounts(unadapted(learner)))


def _stacks(config: Config) -> tuple[tuple[int, ...], ...]:
    """The teams' numbers, with those that are alike together.

    A checkpoint's arrays are laid out by these, so they follow from the stored settings alone.
    """
    stacks: dict[int, tuple[int, ...]] = {}  # by the first of each
    teams = config.env.built.teams
    for number, team in enumerate(teams):
        first = next((x for x in stacks if _are_alike(config, teams[x], team)), number)
        stacks[first] = (*stacks.get(first, ()), number)
    return tuple(stacks.values())


def _are_alike(config: Config, first: Team, second: Team) -> bool:
    """Whether two teams differ only in name, and are played in the same way.

    A user's learner may depend on its team's name, as a script does, so neither ever counts.
    """
    names = (first.name, second.name)
    own, other = (_team(config, name) for name in names)
    if is_users_code(learner_setting(config, first.name).name):
        return False
    table = _learner_table(config, first.name)
    # Different objects of a user's, such as two networks of one class, can have the same label.
    has_code = any(is_users_code(table[x][PARTS[x].selector]) for x in PARTS.keys() & table.keys())
    return (
        replace(second, name=first.name) == first
        and table == _learner_table(config, second.name)
        and own.frozen == other.frozen
        and not (own.frozen and (own.init_from or other.init_from))
        and not (has_code and (own.learner or other.learner))
        and not (config.partners and config.partners.team in names)
        and not config.league.diversity
    )


def _league(config: Config) -> League:
    """A lone team meets no opponents, so its matchmaker has no say in anything."""
    settings, env, partners = config.league, config.env.built, _partners(config)
    has_rivals = len(env.teams) > 1
    meets_its_own = bool(settings.diversity or (partners and partners.pool != "frozen"))
    return League(
        matchmaker=settings.matchmaking.built if has_rivals else Latest(),
        population=config.population,
        snapshots=settings.snapshots,
        snapshot_rounds=rounds_in(config, settings.snapshot_every),
        groups=settings.groups or 1,
        decay=settings.decay,
        names=tuple(team.name for team in env.teams),
        stacks=_stacks(config),
        symmetric=settings.symmetric,
        competitive=has_rivals and game_type_of(env) == "competitive",
        fixed=settings.fixed,
        partners=partners,
        holds_live=has_rivals or meets_its_own,
    )


def _partners(config: Config) -> Partners | None:
    """A pool whose sources can't be read has no size. It is refused as the run starts."""
    if not (settings := config.partners):
        return None
    pool: Any = settings.pool[0] if settings.pool[0] in OWN_POOLS else "frozen"
    sizes = {"live": config.population, "archive": config.population + config.league.snapshots}
    return Partners(
        team=str(settings.team),
        side=[team.name for team in config.env.built.teams].index(settings.team),
        seats=settings.seats or 1,
        pool=pool,
        slots=sizes.get(pool, settings.size or 1),
        matchmaker=settings.draw.built,
    )


def _partner(config: Config) -> Player | None:
    if not (settings := config.partners):
        return None
    if is_baseline(settings.pool[0]):
        return baseline_player(settings.pool[0], config.env.built)
    learner = settings.learner or learner_setting(config, str(settings.team))
    return _seated(learner, settings.mixture)


def _tests(config: Config) -> TestSettings | None:
    """They fall on log points."""
    log = config.log
    if not log.test_every:
        return None
    apart = rounds_in(config, log.every)
    return TestSettings(-(-rounds_in(config, log.test_every) // apart) * apart, log.test_episodes)


def _evaluation(config: Config) -> EvaluationSettings:
    """A lone team has no panel, as it has no opponents."""
    league, has_rivals = config.league, len(config.env.built.teams) > 1
    intervals = (league.panel_every, config.pbt.every if config.pbt.enabled else 0)
    rounds = tuple(rounds_in(config, steps) for steps in intervals if steps and has_rivals)
    return EvaluationSettings(league.evaluation_games, league.evaluation_steps, rounds)
