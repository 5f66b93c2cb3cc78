"""The learner and the league of a competitive game for which nothing has been tuned."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from popmarl.config.components import Component, label
from popmarl.config.defaults import game_of
from popmarl.config.derived import Derived
from popmarl.config.layering import overlay
from popmarl.config.plan import learners
from popmarl.config.schema import Config
from popmarl.config.sources import pair_defaults
from popmarl.config.subclasses import parameters_of
from popmarl.config.teams import StoredLearner
from popmarl.core.field_types import Table
from popmarl.envs.games.solvable import Solvable
from popmarl.envs.protocol import Env, game_type_of
from popmarl.league.twins import Twins
from popmarl.learners.magnetic_ppo import MagneticPPO
from popmarl.learners.protocol import Learner

LEARNER = label(MagneticPPO)
_POPULATION = 4
_SOLVED_SNAPSHOTS = 64  # an exact search makes use of them all, and plays no games
_MAINS_SHARE = 0.85  # of the snapshots, beside the first and the exploiters'
_ONE_EXPLOITER_IN = 8  # members, but one already in the default population


def chooses_learner(
    env: Component, layers: Iterable[Mapping[str, Any]], teams: object, stored: StoredLearner | None
) -> bool:
    """Unless one is named, a team is frozen, or some start from another learner's weights."""
    if env.preset or any("name" in overlay({}, x).get("learner", {}) for x in layers):
        return False
    is_tuned = pair_defaults(game_of(env.built) or "", "ppo") and not isinstance(
        env.built, Solvable
    )
    if is_tuned or game_type_of(env.built) != "competitive" or _any_frozen(teams):
        return False
    names = [team.name for team in env.built.teams]
    starts = ((x, own.get("init_from")) for x, own in _tables(teams).items() if x in names)
    sources = (
        stored and stored(str(getattr(who, "path", who)), x, env) for x, who in starts if who
    )
    return all(source and source["name"] == LEARNER for source in sources)


def chooses_league(env: Env, learner: Learner, matchmaking: Table, teams: object) -> bool:
    """Unless a matchmaker is named, or the options that are set are those of another."""
    is_open = matchmaking.keys() <= parameters_of(Twins).keys() and not _any_frozen(teams)
    return is_open and isinstance(learner, MagneticPPO) and game_type_of(env) == "competitive"


def with_sizes_for_twins(config: Config, given: Collection[str]) -> Config:
    """A list of hyperparameters has one for each member."""
    if "population" not in given:
        specs = (spec for x in learners(config).values() for spec in x.hyperparameters.values())
        listed = (len(spec) for spec in specs if isinstance(spec, Sequence))
        config = replace(config, population=next(listed, _POPULATION))
    if "snapshots" not in given and isinstance(config.env.built, Solvable):
        league = replace(config.league, snapshots=Derived(_SOLVED_SNAPSHOTS))
        config = replace(config, league=league)
    return config


def mains_among(population: int, env: Env) -> int:
    """A solved game has exact best responses, and so needs no exploiters."""
    if isinstance(env, Solvable) or game_type_of(env) != "competitive" or population < _POPULATION:
        return population
    return population - max(population // _ONE_EXPLOITER_IN, 1)


def snapshots_of_each(config: Config) -> int | None:
    """Under `twins`, so few that none is evicted, since an even mixture needs every member's."""
    twins = config.league.matchmaking.built
    if not isinstance(twins, Twins) or isinstance(config.env.built, Solvable):
        return None
    return max(int(_MAINS_SHARE * config.league.snapshots) // (twins.mains or config.population), 1)


def _any_frozen(teams: object) -> bool:
    return any(own.get("frozen") for own in _tables(teams).values())


def _tables(teams: object) -> dict[str, Table]:
    """What is no table gets its message later."""
    items = teams.items() if isinstance(teams, Mapping) else ()
    return {name: own for name, own in items if isinstance(own, dict)}
