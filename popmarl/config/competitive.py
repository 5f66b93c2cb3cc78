"""The learner and the league of a competitive game for which nothing has been tuned.

Such a game gets `magnetic_ppo`, `twins` and four members. That holds for your own games, and for
solved games. A run has the usual defaults instead, which are `ppo`, `pfsp` and two members, if:

- it starts from a preset;
- its game has tuned defaults, as hide-and-seek's, pgx's and JaxMARL's do;
- a team is frozen.

Teams that start from the weights of `magnetic_ppo` keep that learner, and with another's weights
the default is `ppo`. If you name another learner, even for one team, the run gets `pfsp` and two
members. If you name `magnetic_ppo`, it gets `twins` in any competitive game with no frozen team.
"""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from popmarl.config.components import Component, label
from popmarl.config.defaults import game_of, holds_solved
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
# In a solved game an exact search makes use of every snapshot, and plays no games.
_SOLVED_SNAPSHOTS, _WITH_MORE_MEMBERS = 64, 256
_MAINS_SHARE = 0.85  # of the snapshots, beside the first and the exploiters'


def chooses_learner(
    env: Component, layers: Iterable[Mapping[str, Any]], teams: object, stored: StoredLearner | None
) -> bool:
    """Unless one is named. Teams that start from trained weights keep the learner of those."""
    names = [team.name for team in env.built.teams]
    learning = {x: own for x, own in _tables(teams).items() if x in names and not own.get("frozen")}
    tables = (*(overlay({}, layer) for layer in layers), *learning.values())
    if env.preset or any("name" in table.get("learner", {}) for table in tables):
        return False
    starts = {
        x: getattr(who, "path", who) for x in learning if (who := learning[x].get("init_from"))
    }
    sources = [found for x in starts if stored and (found := stored(str(starts[x]), x, env))]
    if sources:
        return all(source["name"] == LEARNER for source in sources)
    is_tuned = pair_defaults(game_of(env.built) or "", "ppo") and not holds_solved(env.built)
    return game_type_of(env.built) == "competitive" and not (is_tuned or _any_frozen(teams))


def chooses_league(env: Env, learner: Learner, matchmaking: Table, teams: object) -> bool:
    """Unless a matchmaker is named, or the options that are set are those of another."""
    is_open = matchmaking.keys() <= parameters_of(Twins).keys() and not _any_frozen(teams)
    return is_open and isinstance(learner, MagneticPPO) and game_type_of(env) == "competitive"


def roles_of_twins(env: Env, learners: Iterable[Learner]) -> Table:
    """A solved game needs no exploiters, and in a sweep every member must try its own values."""
    specs = (spec for learner in learners for spec in learner.hyperparameters.values())
    sweeps = any(isinstance(x, Sequence) or (isinstance(x, Mapping) and "grid" in x) for x in specs)
    if sweeps or _is_solved(env) or game_type_of(env) != "competitive":
        return {"roles": ["main"]}
    return {}


def with_sizes_for_twins(config: Config, given: Collection[str]) -> Config:
    """A list of hyperparameters has one for each member."""
    if "population" not in given:
        specs = (spec for x in learners(config).values() for spec in x.hyperparameters.values())
        listed = (len(spec) for spec in specs if isinstance(spec, Sequence))
        config = replace(config, population=Derived(next(listed, _POPULATION)))
    if "snapshots" not in given and _is_solved(config.env.built):
        count = _SOLVED_SNAPSHOTS if config.population <= _POPULATION else _WITH_MORE_MEMBERS
        league = replace(config.league, snapshots=Derived(count))
        config = replace(config, league=league)
    return config


def snapshots_of_each(config: Config) -> int | None:
    """Under `twins`, so few that none is evicted, since an even mixture needs every member's."""
    twins = config.league.matchmaking.built
    if not isinstance(twins, Twins) or _is_solved(config.env.built):
        return None
    roles = itertools.islice(itertools.cycle(twins.roles), config.population)
    return max(int(_MAINS_SHARE * config.league.snapshots) // list(roles).count("main"), 1)


def _is_solved(env: Env) -> bool:
    return isinstance(env, Solvable)


def _any_frozen(teams: object) -> bool:
    return any(own.get("frozen") for own in _tables(teams).values())


def _tables(teams: object) -> dict[str, Table]:
    """What is no table gets its message later."""
    items = teams.items() if isinstance(teams, Mapping) else ()
    return {name: own for name, own in items if isinstance(own, dict)}
