"""The settings that an older release stored, in today's terms.

In formats 1 and 2:

- `partners.draw` is a word, which is read as the matchmaker of that name.
- `pqn` gets `normalise_views=false`, and the run gets `log.test_every=0`.
- `learner.mask_entities` becomes `false` where the masks weren't applied: in your own game, and in
  hide-and-seek with `normalise_views` or your own learner.
- Your subclass of `plr` keeps `temperature=0.3`, and one of `learnability` keeps `levels=1024`.

Format 1 lacks more settings, which get these values:

- `tuning="auto"`, `devices_per_member=1` and `log.tensorboard=false`.
- The curriculum `random`, `league.diversity=0`, and `power=2` for `pfsp`.
- `network.view_scale=1`, so image observations stay unscaled.
- `epsilon_in_root=false` for `adam`, and `memory=0` for `pqn`.
- `padding=false` and `residual_blocks=0` for `conv`.
- `ramp_locks=false` for rooms, and `players=2` for Kuhn poker.

Also in format 1:

- There is no `[derived]`. `horizon` is treated as derived if it equals `steps`, or the original
  total as inferred from `pbt.every`. So is `shaping_steps`, if it is half of the horizon.
- `run.json` has no copy of the settings. The seed and the hyperparameters are checked against the
  checkpoint when training continues.
- Options that had no effect may be stored. They are ignored.
"""

import copy
from typing import Any

from popmarl.config.components import is_users_code
from popmarl.config.derived import guess_derived
from popmarl.config.registry import LEARNERS, NETWORKS
from popmarl.config.schema import LogSettings
from popmarl.config.trust import IN_EVERY_RUN
from popmarl.core.field_types import Table
from popmarl.envs.hide_and_seek.rooms import Rooms
from popmarl.envs.unused_options import unused_options
from popmarl.networks.torsos import Entity, Mlp, view_scale
from popmarl.spaces.teams import Team, boxes_of


def run_settings(settings: Table, format_number: int) -> Table:
    """A run's `config.toml`. Settings that are already up to date come back as they are."""
    if format_number < 2:
        settings = _run_of_format_1(settings)
    if format_number < 3:
        settings = _with_masks(settings)
        for learner in _learners(settings):
            if learner.get("name") == "pqn" and "schedule" in learner:
                learner.setdefault("normalise_views", False)
        if "test_episodes" not in (log := _table(settings, "log")):
            log |= {"test_every": 0, "test_episodes": LogSettings.test_episodes} | log
        if isinstance(draw := _table(settings, "partners").get("draw"), str):
            settings["partners"]["draw"] = {"name": draw}
    return settings


def _learners(settings: Table) -> list[Table]:
    teams = _table(settings, "teams")
    owners = (settings, _table(settings, "partners"), *(_table(teams, name) for name in teams))
    return [_table(owner, "learner") for owner in owners]


def _with_masks(settings: Table) -> Table:
    """Formats 1 and 2 masked only the entities that were pooled, and none that were normalised.

    Of our own games only hide-and-seek lists entities, and its masked rows are zeros anyway.
    """
    settings = copy.deepcopy(settings)
    game, learners = str(_table(settings, "env").get("name")), _learners(settings)
    normalises = any(learner.get("normalise_views") for learner in learners)
    may_list_entities = is_users_code(game) or game.startswith("hide_and_seek/")
    unmasked = is_users_code(game) or (normalises and may_list_entities)
    for learner in learners:
        # A team that has the shared learner lists only what it sets itself.
        if str(learner.get("name")) in LEARNERS.built_in and "schedule" in learner:
            learner.setdefault("mask_entities", not unmasked)
        elif is_users_code(str(learner.get("name"))) and may_list_entities:
            learner.setdefault("mask_entities", False)  # its code may normalise
    return settings


def _run_of_format_1(settings: Table) -> Table:
    settings = {
        "tuning": "auto",
        "devices_per_member": 1,
        "curriculum": {"name": "random"},
    } | copy.deepcopy(settings)
    env, teams = _table(settings, "env"), _table(settings, "teams")
    _env(env)
    _table(settings, "log").setdefault("tensorboard", False)
    _table(settings, "league").setdefault("diversity", 0.0)
    if (matchmaking := _table(_table(settings, "league"), "matchmaking")).get("name") == "pfsp":
        matchmaking.setdefault("power", 2.0)
    for owner in (settings, *(_table(teams, name) for name in teams)):
        learner = _table(owner, "learner")
        # Only a user's game can have views that are now scaled.
        _learner(learner, has_pictures=is_users_code(str(env.get("name"))))
        # A name alone is an option of a user's learner. Our own parts list their settings.
        if (optimizer := _table(learner, "optimizer")).get("name") == "adam" and len(optimizer) > 1:
            optimizer.setdefault("epsilon_in_root", False)
    return guess_derived(settings)


def to_train_anew(settings: Table) -> Table:
    """Any file of settings. One that format 1 stored is known, wherever it lies, by its keys."""
    if "tuning" in settings or not settings.keys() >= IN_EVERY_RUN:
        return settings
    settings = _run_of_format_1(settings)
    if (log := _table(settings, "log")).get("project") == "popmarl":  # stored, though never set
        del log["project"]
    return settings


def policy_settings(about: Table, team: Team, format_number: int) -> Table:
    """What an exported policy says of its game and its learner."""
    about, views = copy.deepcopy(about), boxes_of(team.view) + boxes_of(team.widest_view)
    if format_number < 2:
        _env(about["env"])
        _learner(about["learner"], any(view_scale(Mlp(), view) != 1 for view in views))
    if format_number < 3 and about["learner"].get("name") == "pqn":
        about["learner"].setdefault("normalise_views", False)
    return _with_masks(about) if format_number < 3 and any(x.entities for x in views) else about


def _env(env: Table) -> None:
    """Options that had no effect were accepted. The settings of our own game list them all."""
    if env.get("name") == "games/kuhn_poker":
        env.setdefault("players", 2)
    if env.get("name") == "hide_and_seek/rooms":
        env.setdefault("ramp_locks", False)
    for key in unused_options(str(env.get("name")), env):
        if env["name"] == "hide_and_seek/rooms":
            env[key] = list(usual) if isinstance(usual := getattr(Rooms, key), tuple) else usual
        else:
            del env[key]


def _learner(learner: Table, has_pictures: bool) -> None:
    if learner.get("name") == "pqn" and "epsilon_steps" in learner:
        learner.setdefault("memory", 0)
    if (network := _table(learner, "network")).get("kind") == "conv" and "kernel" in network:
        network |= {"padding": False, "residual_blocks": 0} | network
    if has_pictures and str(network.get("kind")) in NETWORKS.built_in and len(network) > 1:
        network.setdefault("view_scale", 1.0)
    if (
        network.get("kind", "entity") == "entity"
        and network.get("attention") is False
        and "heads" in network
    ):
        network["heads"] = Entity.heads


def _table(owner: Table, key: str) -> Table:
    """One that may be changed in place. What is no table gets its message later."""
    found: Any = owner.get(key)
    return found if isinstance(found, dict) else {}
