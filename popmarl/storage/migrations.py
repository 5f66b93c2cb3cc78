"""What an older release stored, in today's terms. `docs/formats.md` lists the differences."""

import copy
import re
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from popmarl.config.components import is_users_code
from popmarl.config.derived import guess_derived
from popmarl.config.registry import NETWORKS
from popmarl.envs.hide_and_seek.rooms import Rooms
from popmarl.envs.unused_options import unused_options
from popmarl.experience import PyTree
from popmarl.field_types import Table
from popmarl.networks.torsos import Entity, Mlp, view_scale
from popmarl.spaces import Team, boxes_of
from popmarl.storage.tensors import arrays_of
from popmarl.trees import by_name

_ALWAYS_IN_FORMAT_1 = {"seed", "steps", "horizon", "deterministic", "pbt", "log", "checkpoint"}


def run_settings(settings: Table, format_number: int) -> Table:
    """A run's `config.toml`. Settings that are already up to date come back as they are."""
    if format_number >= 2:
        return settings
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
    if "tuning" in settings or not settings.keys() >= _ALWAYS_IN_FORMAT_1:
        return settings
    settings = run_settings(settings, 1)
    if (log := _table(settings, "log")).get("project") == "popmarl":  # stored, though never set
        del log["project"]
    return settings


def policy_settings(about: Table, team: Team, format_number: int) -> Table:
    """What an exported policy says of its game and its learner."""
    if format_number >= 2:
        return about
    about = copy.deepcopy(about)
    _env(about["env"])
    views = boxes_of(team.view) + boxes_of(team.widest_view)
    _learner(about["learner"], has_pictures=any(view_scale(Mlp(), view) != 1 for view in views))
    return about


def shared_array(file: Any, shapes: PyTree, name: str) -> np.ndarray:
    """From a checkpoint's shared file.

    Format 1 has no ladder of ratings, and no archive in a game of one team. They start empty.
    """
    if name.startswith(("league.ladder.", "archive.")) and name not in set(file.keys()):
        return _empty(shapes, name)
    return np.asarray(file.get_tensor(name))


def _empty(shapes: PyTree, name: str) -> np.ndarray:
    return arrays_of(jax.tree.map(jnp.zeros_like, {name: by_name(shapes)[name]}))[name]


def member_array(
    shapes: PyTree, name: str, stored: Collection[str], read: Callable[[str], np.ndarray]
) -> Any:
    """From the members' files.

    Format 1 has one other team, and so doesn't number them. Nor does it say where hide-and-seek's
    objects began, so a game that is under way measures their movement from where they are now.
    It has no tables of returns, which start empty.
    """
    if re.fullmatch(r".+\.earnings\.\d\.\w+", name) and name not in stored:
        return _empty(shapes, name)
    game, _, field = name.rpartition(".")
    if field == "origins" and name not in stored:
        return np.concatenate([read(f"{game}.layout.{kind}") for kind in ("ramps", "boxes")], -1)
    if found := re.fullmatch(r"(.+?)\.(games\.opponents|matchmaker)\.0(\..+)?", name):
        team, part, rest = found.groups("")
        if f"{team}.games.opponents.on_outgoing" in stored:
            return read(f"{team}.{part}{rest}")
    return read(name)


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
