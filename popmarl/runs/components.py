"""Environments, learners and matchmakers: from a name and options to the thing itself."""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from popmarl.envs.hide_and_seek.quadrant import Quadrant
from popmarl.envs.maxatar.asterix import Asterix
from popmarl.envs.maxatar.breakout import Breakout
from popmarl.envs.maxatar.freeway import Freeway
from popmarl.envs.maxatar.seaquest import Seaquest
from popmarl.envs.maxatar.space_invaders import SpaceInvaders
from popmarl.envs.protocol import Env
from popmarl.errors import UserError, unknown
from popmarl.league.matchmaking import Latest, Matchmaker, Pfsp, Uniform
from popmarl.learners.ppo import PPO
from popmarl.learners.protocol import Learner
from popmarl.runs.sources import Table
from popmarl.runs.validation import validated


@dataclass(frozen=True)
class Kind:
    noun: str
    protocol: type
    built_in: Mapping[str, type]


ENVS = Kind(
    "environment",
    Env,
    {
        "hide_and_seek/quadrant": Quadrant,
        "maxatar/asterix": Asterix,
        "maxatar/breakout": Breakout,
        "maxatar/freeway": Freeway,
        "maxatar/seaquest": Seaquest,
        "maxatar/space_invaders": SpaceInvaders,
    },
)
LEARNERS = Kind("learner", Learner, {"ppo": PPO})
MATCHMAKERS = Kind("matchmaker", Matchmaker, {"latest": Latest, "uniform": Uniform, "pfsp": Pfsp})
KINDS = (ENVS, LEARNERS, MATCHMAKERS)

_NAMES = {made: name for kind in KINDS for name, made in kind.built_in.items()}


@dataclass(frozen=True)
class Component:
    """How a component is written in `config.toml`, and what that builds."""

    name: str
    options: Table
    named: Any = field(compare=False, repr=False)  # the name, factory or object as it was given
    built: Any = field(compare=False, repr=False)


def as_table(setting: object) -> Table:
    """The long form of a component's setting, which may be just a name, a factory or an object."""
    table = dict(setting) if isinstance(setting, Mapping) else {"name": setting}
    named: Any = table.get("name")
    if isinstance(named, functools.partial) and not named.args:
        return named.keywords | table | {"name": named.func}
    if type(named) in _NAMES:
        return dataclasses.asdict(named) | table | {"name": _NAMES[type(named)]}
    return table


def label(named: object) -> str:
    """What `config.toml` calls a name, a factory or an object."""
    if isinstance(named, str):
        return named
    if inspect.isclass(named) or inspect.isfunction(named):
        return _NAMES.get(named, f"{named.__module__}:{named.__qualname__}")  # type: ignore[arg-type]
    return f"<{type(named).__qualname__} object>"


def is_users_code(name: str) -> bool:
    return ":" in name or name.startswith("<")


def build(kind: Kind, table: Table, key: str) -> Component:
    options = dict(table)
    named = options.pop("name")
    name = label(named)
    if name in kind.built_in:
        made: Any = validated(kind.built_in[name], options, f"{key}.")
        return Component(name, dataclasses.asdict(made), name, made)
    if isinstance(named, int | float | list | None) or not is_users_code(name):
        raise unknown(kind.noun, named, kind.built_in)

    if isinstance(named, str):
        made = _call(_import(name, key), options, key)
    elif not name.startswith("<"):
        made = _call(named, options, key)
    elif options:
        raise UserError(f"{key} is an object, so {key}.{min(options)} can't apply. Set it there.")
    else:
        made = named
    missing = [n for n in dir(kind.protocol) if not n.startswith("_") and not hasattr(made, n)]
    if missing:
        raise UserError(
            f"{key}: {name} lacks {', '.join(missing)}. "
            f"Implement all of popmarl.{kind.protocol.__name__}."
        )
    return Component(name, options, named, made)


def _import(name: str, key: str) -> Any:
    if name.startswith("<"):
        raise UserError(f"{key} was a Python object, {name}. Pass it again, from Python.")
    module, _, attribute = name.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UserError(
            f"Can't import {name!r} for {key}: {error}. Write your_module:factory, with the module "
            "installed or in the current folder."
        ) from None


def _call(factory: Any, options: Table, key: str) -> Any:
    try:
        inspect.signature(factory).bind(**options)
    except TypeError as error:
        raise UserError(
            f"{label(factory)} can't be called with {key}'s options: {error}."
        ) from None
    return factory(**options)
