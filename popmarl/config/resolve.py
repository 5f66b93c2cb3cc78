"""From layers of settings to a checked `Config`."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter

from popmarl.config import competitive, components
from popmarl.config.components import Component
from popmarl.config.consistency import check_seats, check_together
from popmarl.config.defaults import game_defaults, inherited_defaults, shortened, with_derived
from popmarl.config.derived import AtMost, Derived, Shortened
from popmarl.config.layering import DEFAULT_MATCHMAKER, heritage_among, overlay
from popmarl.config.make_env import build_env
from popmarl.config.partners import StoredPool, build_partners
from popmarl.config.plan import learners, round_steps, rounds_in
from popmarl.config.registry import CURRICULA, MATCHMAKERS
from popmarl.config.schema import MAX_SLOTS, Config, DevicesPerMember, Steps, device_count
from popmarl.config.sources import PRESET
from popmarl.config.teams import StoredLearner, build_learner, build_teams
from popmarl.config.trust import imported
from popmarl.config.validation import require_table, validated
from popmarl.core.field_types import Table
from popmarl.core.hooks import implements
from popmarl.envs.protocol import Env
from popmarl.envs.timing import timing_of
from popmarl.league.matchmaking import Itself
from popmarl.league.twins import Twins
from popmarl.learners.protocol import uses_model
from popmarl.runtime import cluster, compilation_cache
from popmarl.runtime.devices import claim_cores, share_gpus
from popmarl.runtime.sweeps import sweep_run_id

_BASE = {
    "env": {},
    "learner": "ppo",
    "teams": {},
    "league": {"matchmaking": {}},
    "curriculum": "random",
}
# Half of the games are against live members, and the high power sends most of the rest there too,
# unless a snapshot is as hard to beat. This learns as fast as plain self-play, and cycles less.
_MATCHMAKER = {"name": DEFAULT_MATCHMAKER, "live_share": 0.5, "power": 16}
_GROUPS = 4
_PARTNER_GROUPS = 32  # with few, each update chases the partners that it happened to meet
_SNAPSHOT_ROUNDS = 10
_SINGLE_AGENTS_SNAPSHOTS = 8  # nobody plays with them, and thousands of seeds would each keep them
_SNAPSHOTS_PER_MEMBER = 4  # of a lone team, so that `partners.skill` finds each at several levels
_SNAPSHOTS_PER_SLOT = 4  # over a run of one team
_PANELS = 20  # and tests, and selections of PBT, in a run
_USUAL_EPISODE, _LONG_EPISODE = 100, 2500  # steps. Few episodes reach a higher time limit.
_TRAINING_PER_TEST_STEP = 4  # at least. A step of a test is several times cheaper, too.
_TEST_GAP = 25_000  # steps, in which training takes about as long as compiling the tests


@dataclass(frozen=True)
class _Length:
    steps: Steps | None
    horizon: Steps | None


def resolve(
    *layers: Mapping[str, Any],
    join: bool = False,
    stored_learner: StoredLearner | None = None,
    stored_pool: StoredPool | None = None,
) -> Config:
    """The settings that result from laying each table over the ones before it.

    Settings to train with also `join` the other processes, if they have any. New settings need
    `stored_learner`, to look up how a frozen team was trained, and `stored_pool` for partners.
    """
    sweeping: Table = {"log": {"wandb": "online"}} if sweep_run_id() else {}
    layers = (_BASE, sweeping, *layers)
    table: Table = functools.reduce(overlay, layers, Table())
    _set_up_jax(table, join)
    # What a subclass keeps of an earlier layer's options is known only once it is imported.
    heritage = heritage_among(imported(table))
    table = functools.reduce(functools.partial(overlay, heritage=heritage), layers, Table())
    env = replace(build_env(table["env"]), preset=table.pop(PRESET, None))
    league = require_table(table["league"], "league")
    matchmaking = league["matchmaking"]
    length = validated(_Length, {key: table.get(key) for key in ("steps", "horizon")}, "")
    horizon = length.horizon or length.steps  # the default steps are enough for every default
    if competitive.chooses_learner(env, layers[1:], table["teams"], stored_learner):
        named = table["learner"] | {"name": competitive.LEARNER}
        learner = build_learner(env, named, "learner", horizon)
        # A changed copy of these settings chooses anew.
        learner = replace(learner, given={k: x for k, x in learner.given.items() if k != "name"})  # type: ignore[union-attr]
    else:
        learner = build_learner(env, table["learner"], "learner", horizon)
    teams = build_teams(env, learner, table["teams"], stored_learner, horizon, heritage)
    in_twins = competitive.chooses_league(env.built, learner.built, matchmaking, table["teams"])
    everyone = [learner.built, *(team.learner.built for team in teams.values() if team.learner)]
    unnamed = {"name": components.label(Twins)} if in_twins else _MATCHMAKER
    if (searches := uses_model(learner.built)) and not matchmaking:
        unnamed = {"name": components.label(Itself)}  # no other opponent searches
    build_matchmaker = functools.partial(
        _build_matchmaker, matchmaking, unnamed, competitive.roles_of_twins(env.built, everyone)
    )
    league["matchmaking"] = build_matchmaker()
    one_population = env.built.one_population or (searches and len(env.built.teams) > 1)
    if one_population and not teams.keys() - {env.built.teams[0].name}:
        league.setdefault("symmetric", True)
    built = {"env": env, "learner": learner, "teams": teams, "league": league}
    built["curriculum"] = components.build(CURRICULA, table["curriculum"], "curriculum")
    if (partners := table.pop("partners", None)) is not None:
        built["partners"] = build_partners(env, partners, stored_pool)
    config = validated(Config, table | built, "")
    check_seats(config)
    if isinstance(league["matchmaking"].built, Twins):
        config = competitive.with_sizes_for_twins(config, {*table, *league})
    if "steps" not in table:
        config = replace(config, steps=Derived(_default_steps(config)))
    if "snapshots" not in league and len(env.built.teams) == 1:
        snapshots = Derived(_lone_teams_snapshots(config))
        config = replace(config, league=replace(config.league, snapshots=snapshots))
    config = _with_intervals(config, build_matchmaker)
    check_together(config)
    return config


def _set_up_jax(table: Table, join: bool) -> None:
    """This comes before any of the user's code is imported, since that may start JAX."""
    with contextlib.suppress(ValueError):  # a wrong count gets its message below
        devices = device_count(table.get("devices", "auto"))
        each = TypeAdapter(DevicesPerMember).validate_python(table.get("devices_per_member", 1))
        claim_cores(devices if isinstance(devices, int) else each)
    compilation_cache.switch_on()
    if join:
        cluster.join(validated(cluster.Distributed, table.get("distributed", {}), "distributed."))
    else:
        share_gpus()


def _build_matchmaker(
    table: Table, unnamed: Table, for_twins: Table, rounds: int | None = None
) -> Component:
    """A named matchmaker has its own defaults, and not those of the `unnamed` one."""
    key, chosen = "league.matchmaking", table if "name" in table else unnamed | table
    kind = components.factory_of(MATCHMAKERS, chosen["name"], key)
    defaults = {} if components.STORED in table else inherited_defaults(kind)
    if "roles" in defaults and issubclass(kind, Twins):
        chosen = for_twins | chosen
    if "min_rounds" in table and not isinstance(table["min_rounds"], AtMost):
        rounds = None  # a shortened `max_rounds` might fall below it
    chosen = chosen | shortened(defaults, table, rounds)
    built = with_derived(components.build(MATCHMAKERS, chosen, key), chosen)
    return replace(built, given=built.given if components.STORED in table else table)


def _default_steps(config: Config) -> int:
    """The steps that suit this game and learner; with two learners, the fewer."""
    names = map(components.base_of, learners(config).values())
    return min(int(game_defaults(config.env, x).get("steps", config.steps)) for x in names)


def _lone_teams_snapshots(config: Config) -> int:
    if config.env.built.teams[0].size == 1:
        return _SINGLE_AGENTS_SNAPSHOTS
    return min(max(config.league.snapshots, _SNAPSHOTS_PER_MEMBER * config.population), MAX_SLOTS)


def _with_intervals(config: Config, build_matchmaker: Callable[[int], Component]) -> Config:
    """Fix what the user left open, so that a longer or resumed run keeps the same rhythm."""
    league, pbt, log, steps = config.league, config.pbt, config.log, round_steps(config)

    def spaced(times: int) -> Derived:
        return Derived(-(-rounds_in(config, config.steps) // times) * steps)

    horizon, shaping = config.horizon or Derived(config.steps), config.shaping_steps
    rounds = rounds_in(config, horizon)
    if any(isinstance(x, Shortened) for x in league.matchmaking.options.values()):
        league = replace(league, matchmaking=build_matchmaker(rounds))
    sizes = [learner.num_envs for learner in learners(config).values()]
    apart = _SNAPSHOT_ROUNDS if rounds >= _SNAPSHOT_ROUNDS else -(-rounds // 2)
    snapshot_every, groups = Derived(apart * steps), math.gcd(_GROUPS, *sizes)
    if len(config.env.built.teams) == 1:
        snapshot_every = spaced(_SNAPSHOTS_PER_SLOT * league.snapshots)
        if config.partners:
            groups = max(groups, math.gcd(_PARTNER_GROUPS, sizes[0] // groups))
    elif times := competitive.snapshots_of_each(config):
        snapshot_every = Derived(max(rounds // times, 1) * steps)
    league = replace(
        league,
        groups=league.groups or Derived(groups),
        snapshot_every=league.snapshot_every or snapshot_every,
        panel_every=spaced(_PANELS) if league.panel_every is None else league.panel_every,
    )
    if log.test_every is None and len(config.env.built.teams) == 1:
        log = replace(log, test_every=_test_every(config, spaced(_PANELS)))
    if shaping is None and implements(config.env.built, Env.shaping):
        shaping = Derived(horizon // 2)
    return replace(
        config,
        horizon=horizon,
        shaping_steps=shaping,
        league=league,
        pbt=replace(pbt, every=pbt.every or spaced(_PANELS)),
        log=replace(log, every=log.every or spaced(log.points)),
    )


def _test_every(config: Config, usual: Derived) -> Derived:
    """Further apart where episodes are long, and 0 in a run that is too short for any."""
    timing = timing_of(config.env.built)
    length = timing.exact_steps or min(max(timing.time_limit or 0, _USUAL_EPISODE), _LONG_EPISODE)
    least = max(_TRAINING_PER_TEST_STEP * config.log.test_episodes * length, _TEST_GAP)
    return Derived(max(usual, least) if least <= config.steps else 0)
