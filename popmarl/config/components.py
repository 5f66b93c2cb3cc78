"""Environments, learners and their like: from a name and options to the thing itself."""

import copy
import dataclasses
import difflib
import functools
import inspect
import types
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import flax.linen as nn

from popmarl.config import subclasses
from popmarl.config.importing import import_named
from popmarl.config.registry import ENVS, KINDS, LEARNERS, NETWORKS, OPTIMIZERS, PARTS, Kind
from popmarl.config.spelling import for_factory, plain
from popmarl.config.validation import validated
from popmarl.core.errors import UserError, unknown
from popmarl.core.field_types import Table, as_spelled
from popmarl.core.hooks import adapted
from popmarl.learners.extensible import Extensible
from popmarl.learners.optimizers import Transformation

_NAMES = {made: name for kind in KINDS for name, made in kind.built_in.items()}
_SHORT_NAMES = {name.rpartition("/")[2]: name for name in _NAMES.values()} | dict(ENVS.aliases)
_FROM_SUITES = weakref.WeakKeyDictionary[Any, str]()  # the names of other libraries' games

STORED = "<stored>"
"""A key in the table of a user's code, if popmarl wrote that table. Then what the table lacks has
its constructor's default, as it had then. The value is true for a new run, which records those
too, and false for the stored one."""
_MASKS = "mask_entities"


@dataclass(frozen=True)
class Component:
    """How a component is written in `config.toml`, and what that builds."""

    name: str
    options: Table
    selector: str
    named: Any = field(compare=False, repr=False)  # the name, factory or object as it was given
    built: Any = field(compare=False, repr=False)
    given: Table | None = field(default=None, compare=False, repr=False)  # before any defaults
    preset: str | None = field(default=None, compare=False)  # of a game: that the settings began as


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
        suite, slash, its_id = named.partition("/")
        name = as_spelled(suite, ENVS.suites) + slash + its_id
        name = as_spelled(name, [*_NAMES.values(), *_SHORT_NAMES])
        return _SHORT_NAMES.get(name, name)
    if inspect.isclass(named) or inspect.isfunction(named):
        return _NAMES.get(named, f"{named.__module__}:{named.__qualname__}")  # type: ignore[arg-type]
    return f"<{type(named).__qualname__} object>"


def is_users_code(name: str) -> bool:
    return ":" in name or name.startswith("<")


def base_class(kind: type) -> type | None:
    """The nearest built-in class: this one, or one that it extends."""
    return next((x for x in kind.__mro__ if x in _NAMES), None)


def base_of(made: object) -> str | None:
    """The name of the built-in component that this object is, or extends."""
    if base := base_class(type(made)):
        return _NAMES[base]
    return next((name for game, name in _FROM_SUITES.items() if game is made), None)


def factory_of(kind: Kind, named: object, key: str) -> Any:
    """The class, function or object that is named. It imports the user's code."""
    if not isinstance(named, str):
        return named
    name = label(named)
    return _import(name, key) if is_users_code(name) else kind.built_in.get(name)


def build(kind: Kind, table: Table, key: str) -> Component:
    options = dict(table)
    named, stored = options.pop(kind.selector), options.pop(STORED, None)
    name = label(named)
    if name in kind.built_in:
        _refuse_option_of_sibling(kind, name, options, key)
        parts = _parts(kind.built_in[name], options, key)
        made: Any = validated(kind.built_in[name], options | _built(parts), f"{key}.")
        return Component(name, _fields(made) | parts, kind.selector, name, made)

    if isinstance(named, int | float | list | None) or not (kind.has(name) or is_users_code(name)):
        raise unknown_name(kind, named)
    if not is_users_code(name):
        (suite, _, its_id), options = name.partition("/"), plain(options)
        _FROM_SUITES[made := kind.suites[suite](its_id, options)] = name
        return Component(name, options, kind.selector, named, made)

    factory = factory_of(kind, named, key)
    made, recorded = _of_code(kind, factory, options, stored, key)
    listed = {x: value for x, value in recorded.items() if x in options or stored is not False}
    made = _checked(kind, made, f"{key}: {name}")
    given = {x: value for x, value in recorded.items() if x in options or stored is not None}
    return Component(name, listed, kind.selector, named, made, {kind.selector: named} | given)


def unknown_name(kind: Kind, named: object) -> UserError:
    if isinstance(named, str) and named.endswith(".py"):
        return UserError(
            f"Unknown {kind.noun} {named!r}. To name a class in that file, write "
            f"{Path(named).stem}:ClassName, and run from the file's folder."
        )
    error = unknown(kind.noun, named, kind.names)
    is_typo = difflib.get_close_matches(str(named), kind.names)
    if kind.suites and isinstance(named, str) and "/" not in named and not is_typo:
        # Only importing each library, which takes seconds, would tell whose it is.
        names = " or ".join(repr(f"{suite}/{named}") for suite in kind.suites)
        return UserError(f"{error} Another library's game needs its prefix: {names}.")
    return error


def _refuse_option_of_sibling(kind: Kind, name: str, options: Table, key: str) -> None:
    family = name.partition("/")[0] + "/"
    for option in options.keys() - subclasses.parameters_of(kind.built_in[name]).keys():
        for other, made in kind.built_in.items():
            if other.startswith(family) and option in subclasses.parameters_of(made):
                raise UserError(
                    f"Unknown setting '{key}.{option}' for {name}. Remove it, or name {other}."
                )


def _extends(kind: Kind, its_class: type) -> bool:
    """A user's network or optimiser is one of Flax or Optax, and never extends ours."""
    return kind not in PARTS.values() and base_class(its_class) in kind.built_in.values()


def _of_code(
    kind: Kind, code: Any, options: Table, stored: bool | None, key: str
) -> tuple[Any, Table]:
    """What a user's object, subclass or factory gives, and its settings.

    An older run's learner has `mask_entities=false`, whether or not its code takes that.
    """
    is_object = label(code).startswith("<")
    is_subclass = inspect.isclass(code) and _extends(kind, code)
    if kind is LEARNERS and options.get(_MASKS) is False:
        taken = () if is_object else inspect.signature(code).parameters
        if _MASKS not in (subclasses.parameters_of(code) if is_subclass else taken):
            rest = {name: value for name, value in options.items() if name != _MASKS}
            made, recorded = _of_code(kind, code, rest, stored, key)
            if isinstance(made, Extensible) and made.mask_entities:
                object.__setattr__(made := copy.copy(made), _MASKS, False)
            return made, recorded | {_MASKS: False}
    if is_object:
        return code, _of_object(kind, code, options, key)
    if is_subclass:
        return _of_subclass(kind, code, options, stored, key)
    parts = _parts(code, options, key)
    recorded, passed = for_factory(code, options, key)
    return _call(code, _arguments(kind, passed, key) | _built(parts), key), recorded | parts


def _of_subclass(
    kind: Kind, factory: type, options: Table, stored: bool | None, key: str
) -> tuple[Any, Table]:
    """The object, and all of its settings."""
    defaults = subclasses.parameters_of(factory)
    base, unless_set = base_class(factory) or factory, subclasses.attributes_of(factory)
    if stored is not None and subclasses.lists_all(options, factory, base):
        unless_set = {x: y for x, y in unless_set.items() if not subclasses.is_storable(y)}
    elif stored is not None:  # by format 1 or 2, which took no class attribute for a default
        unless_set = {} if stored else subclasses.former_defaults(factory, base)
    parts = _parts(types.SimpleNamespace(**defaults | unless_set), options, key)
    given = unless_set | _arguments(kind, options, key) | _built(parts)
    recorded, passed = for_factory(factory, subclasses.checked(factory, base, given, key), key)
    # A constructor with `**options` may pass a default on itself, and a stored tuple is a list.
    changed = {x: y for x, y in passed.items() if not subclasses.same(y, defaults.get(x, passed))}
    made = _call(factory, changed, key)
    usual = {x: y for x, y in (defaults | unless_set).items() if subclasses.is_storable(y)}
    kept = {x: y for x, y in recorded.items() if x in options or subclasses.is_storable(y)}
    return made, usual | kept | parts


def _of_object(kind: Kind, made: object, options: Table, key: str) -> Table:
    """The settings of an object, if it extends one of ours. The `options` may only repeat them."""
    if kind is OPTIMIZERS:
        raise UserError(
            f"{key} is an object, with a learning rate of its own. Give the function that makes "
            "it, such as optax.lion, and set the learner's learning_rate."
        )
    fields = _fields(made) if _extends(kind, type(made)) else {}
    for part in fields.keys() & PARTS.keys():
        table = as_table(fields[part], PARTS[part].selector)
        fields[part] = {x: value for x, value in table.items() if value is not None}
    own = {x: value for x, value in fields.items() if subclasses.is_storable(value)}
    for name in sorted(options):
        if name not in own or not subclasses.same(plain(options[name]), own[name]):
            raise UserError(f"{key} is an object, so {key}.{name} can't apply. Set it there.")
    return own


def _fields(made: Any) -> Table:
    return {field.name: getattr(made, field.name) for field in dataclasses.fields(made)}


def _parts(factory: Any, options: Table, key: str) -> dict[str, Component]:
    """The network and the optimiser of a class that has built-in ones as its defaults."""
    parts = {}
    for part, kind in PARTS.items():
        if type(default := getattr(factory, part, None)) in kind.built_in.values():
            table, given = as_table(default, kind.selector), options.get(part, {})
            if stray := given.keys() & {"name", "kind"} - {kind.selector}:
                raise unknown(
                    "setting", f"{key}.{part}.{min(stray)}", [f"{key}.{part}.{kind.selector}"]
                )
            same = label(given.get(kind.selector, table[kind.selector])) == table[kind.selector]
            parts[part] = build(kind, table | given if same else given, f"{key}.{part}")
    return parts


def _built(parts: Mapping[str, Component]) -> Table:
    return {name: part.built for name, part in parts.items()}


def _arguments(kind: Kind, options: Table, key: str) -> Table:
    """What a user's factory is called with."""
    if kind is OPTIMIZERS:
        if "learning_rate" in options:
            raise UserError(f"{key}.learning_rate can't be set. Set the learner's learning_rate.")
        return options | {"learning_rate": 1.0}
    # Layering takes any learner's `optimizer = "sgd"` for a short form. This undoes that.
    return options | {
        part: options[part][part_kind.selector]
        for part, part_kind in PARTS.items()
        if kind is LEARNERS and options.get(part, {}).keys() == {part_kind.selector}
    }


def _checked(kind: Kind, made: Any, what: str) -> Any:
    """A user's object, as the rest of popmarl takes it."""
    if kind is NETWORKS and not isinstance(made, nn.Module):
        raise UserError(f"{what} is not a flax.linen.Module. Give one, or its class.")
    if kind is OPTIMIZERS and not isinstance(made, Transformation):
        raise UserError(f"{what} lacks init or update. Implement all of an Optax optimiser.")
    return made if kind in (NETWORKS, OPTIMIZERS) else adapted(kind.base, made, what)


def _import(name: str, key: str) -> Any:
    if name.startswith("<"):
        raise UserError(f"{key} was a Python object, {name}. Pass it again, from Python.")
    module, _, attribute = name.partition(":")
    try:
        return getattr(import_named(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        fix = "Write your_module:factory, with the module installed or in the current folder"
        is_path = module.endswith(".py") or "/" in module
        if isinstance(error, ModuleNotFoundError) and not is_path:
            fix = "Install that module, run from its folder, or put its folder on PYTHONPATH"
        raise UserError(f"Can't import {name!r} for {key}: {error}. {fix}.") from None


def _call(factory: Any, options: Table, key: str) -> Any:
    try:
        inspect.signature(factory).bind(**options)
    except TypeError as error:
        raise UserError(
            f"{label(factory)} can't be called with {key}'s options: {error}."
        ) from None
    return factory(**options)
