"""Environments, learners and their like: from a name and options to the thing itself."""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn

from popmarl.envs.classic.cartpole import CartPole
from popmarl.envs.classic.pendulum import Pendulum
from popmarl.envs.gymnax_adapter import from_gymnax
from popmarl.envs.hide_and_seek.quadrant import Quadrant
from popmarl.envs.maxatar.asterix import Asterix
from popmarl.envs.maxatar.breakout import Breakout
from popmarl.envs.maxatar.freeway import Freeway
from popmarl.envs.maxatar.seaquest import Seaquest
from popmarl.envs.maxatar.space_invaders import SpaceInvaders
from popmarl.envs.protocol import Env
from popmarl.errors import UserError, unknown
from popmarl.league.matchmaking import Latest, Matchmaker, Pfsp, Uniform
from popmarl.learners.actor_critic import ActorCritic
from popmarl.learners.ddpg import DDPG
from popmarl.learners.dqn import DQN
from popmarl.learners.optimizers import Adam, Muon, RMSProp, Transformation
from popmarl.learners.ppo import PPO
from popmarl.learners.pqn import PQN
from popmarl.learners.protocol import Learner
from popmarl.learners.sac import SAC
from popmarl.networks.torsos import Conv, Mlp, Torso
from popmarl.runs.sources import Table
from popmarl.runs.validation import validated


@dataclass(frozen=True)
class Kind:
    noun: str
    protocol: type
    built_in: Mapping[str, type]
    selector: str = "name"  # the key that says which one
    suites: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # for <suite>/<its id>

    def has(self, name: object) -> bool:
        return name in self.built_in or str(name).partition("/")[0] in self.suites

    @property
    def names(self) -> list[str]:
        return [*self.built_in, *(f"{suite}/<id>" for suite in self.suites)]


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
        "classic/cartpole": CartPole,
        "classic/pendulum": Pendulum,
    },
    suites={"gymnax": from_gymnax},
)
LEARNERS = Kind(
    "learner",
    Learner,
    {"dqn": DQN, "ddpg": DDPG, "sac": SAC, "actor_critic": ActorCritic, "ppo": PPO, "pqn": PQN},
)
MATCHMAKERS = Kind("matchmaker", Matchmaker, {"latest": Latest, "uniform": Uniform, "pfsp": Pfsp})
NETWORKS = Kind("network", Torso, {"mlp": Mlp, "conv": Conv}, selector="kind")
OPTIMIZERS = Kind("optimizer", Transformation, {"adam": Adam, "rmsprop": RMSProp, "muon": Muon})
KINDS = (ENVS, LEARNERS, NETWORKS, OPTIMIZERS, MATCHMAKERS)

PARTS = {"network": NETWORKS, "optimizer": OPTIMIZERS}
"""The settings of a built-in learner that are components themselves."""

_NAMES = {made: name for kind in KINDS for name, made in kind.built_in.items()}


@dataclass(frozen=True)
class Component:
    """How a component is written in `config.toml`, and what that builds."""

    name: str
    options: Table
    selector: str
    named: Any = field(compare=False, repr=False)  # the name, factory or object as it was given
    built: Any = field(compare=False, repr=False)


def as_table(setting: object, selector: str = "name") -> Table:
    """The long form of a component's setting, which may be just a name, a factory or an object."""
    table = dict(setting) if isinstance(setting, Mapping) else {selector: setting}
    named: Any = table.get(selector)
    if isinstance(named, functools.partial) and not named.args:
        return named.keywords | table | {selector: named.func}
    if type(named) in _NAMES:
        return _fields(named) | table | {selector: _NAMES[type(named)]}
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


def part_defaults(learner: str) -> Table:
    """The network and the optimiser that a built-in learner has unless told otherwise."""
    made = LEARNERS.built_in.get(learner)
    return {name: getattr(made, name) for name in PARTS if made}


def build(kind: Kind, table: Table, key: str) -> Component:
    options = dict(table)
    named = options.pop(kind.selector)
    name = label(named)
    if name in kind.built_in:
        parts = {
            part: build(part_kind, options[part], f"{key}.{part}")
            for part, part_kind in PARTS.items()
            if kind is LEARNERS
        }
        options |= {part: component.built for part, component in parts.items()}
        made: Any = validated(kind.built_in[name], options, f"{key}.")
        return Component(name, _fields(made) | parts, kind.selector, name, made)

    if kind.has(name) and not is_users_code(name):
        suite, _, its_id = name.partition("/")
        made = kind.suites[suite](its_id, options)
    elif isinstance(named, int | float | list | None) or not is_users_code(name):
        raise unknown(kind.noun, named, kind.names)
    else:
        made = _users(kind, named, options, key)
    return Component(name, options, kind.selector, named, made)


def _fields(made: Any) -> Table:
    return {field.name: getattr(made, field.name) for field in dataclasses.fields(made)}


def _users(kind: Kind, named: Any, options: Table, key: str) -> Any:
    """The user's own component: an object, or what a factory makes of the options."""
    name = label(named)
    if isinstance(named, str):
        made = _call(_import(name, key), options, key)
    elif not name.startswith("<"):
        made = _call(named, options, key)
    elif options:
        raise UserError(f"{key} is an object, so {key}.{min(options)} can't apply. Set it there.")
    else:
        made = named
    if kind is NETWORKS and not isinstance(made, nn.Module):
        raise UserError(f"{key}: {name} is not a flax.linen.Module. Give one, or its class.")
    missing = [n for n in dir(kind.protocol) if not n.startswith("_") and not hasattr(made, n)]
    if missing:
        model = "an Optax optimiser" if kind is OPTIMIZERS else f"popmarl.{kind.protocol.__name__}"
        raise UserError(f"{key}: {name} lacks {', '.join(missing)}. Implement all of {model}.")
    return made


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
    # Layering takes any learner's `optimizer = "sgd"` for a short form. This undoes that.
    options = options | {
        part: options[part][kind.selector]
        for part, kind in PARTS.items()
        if isinstance(options.get(part), dict) and options[part].keys() == {kind.selector}
    }
    try:
        inspect.signature(factory).bind(**options)
    except TypeError as error:
        raise UserError(
            f"{label(factory)} can't be called with {key}'s options: {error}."
        ) from None
    return factory(**options)
