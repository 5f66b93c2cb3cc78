"""The settings of a user's subclass of a built-in game, learner, matchmaker or curriculum.

It gets what its base would get: the game's defaults, the preset's options, and the same checks.

- A default that the subclass declares, as a field, a class attribute or an argument of `__init__`,
  comes before the game's and the preset's. An override comes before all of them.
- `config.toml` records every setting of the subclass, with its own new ones. A default that TOML
  can't hold, or that `__init__` fixes, stays in your code.
- A team whose learner has the same base as `[learner]` shares that table's options.
- A learner that you pass as an object, or that a factory function makes, has only the settings that
  your code gave it.
"""

import contextlib
import dataclasses
import functools
import inspect
from typing import Any

from popmarl.config.validation import validated
from popmarl.core.errors import UserError
from popmarl.core.field_types import Table
from popmarl.curricula.curriculum import Learnability, Plr

_FORMER_DEFAULTS: dict[type, Table] = {
    Learnability: {"levels": 1024},
    Plr: {"temperature": 0.3},
}


def parameters_of(kind: type) -> Table:
    """The settings that the class takes, each with its constructor's default, if it has one.

    `**options` stands for its parent's settings, less those that the constructor sets itself.
    """
    parameters = inspect.signature(kind).parameters.values()
    named = {
        x.name: x.default for x in parameters if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)
    }
    if not any(x.kind is x.VAR_KEYWORD for x in parameters):
        return named
    parents = [x for x in kind.__mro__ if "__init__" in vars(x) and dataclasses.is_dataclass(x)]
    passed_on = parameters_of(next(x for x in parents if x.__init__ is not kind.__init__))  # type: ignore[misc]
    with contextlib.suppress(TypeError, UserError):  # it may need arguments
        blank = kind()
        passed_on = {key: x for key, x in passed_on.items() if same(getattr(blank, key, x), x)}
    return passed_on | named


def attributes_of(kind: Any) -> Table:
    """Defaults that are plain class attributes, which a dataclass's constructor would overwrite."""
    taken = parameters_of(kind)
    return {
        field.name: value
        for field in dataclasses.fields(kind)
        if (value := getattr(kind, field.name, field.default)) is not field.default
        if field.name in taken and not inspect.isdatadescriptor(value)
    }


def lists_all(stored: Table, kind: type, base: type) -> bool:
    """Format 3 stores every setting that TOML can hold, and older ones only those given."""
    defaults = parameters_of(kind) | attributes_of(kind)
    return all(x in stored for x in parameters_of(base) if is_storable(defaults.get(x)))


def former_defaults(kind: type, base: type) -> Table:
    """Those that the class had from its base in formats 1 and 2, and that have changed since."""
    from_the_base = inherited(kind, base) | attributes_of(kind).keys()
    return {x: y for x, y in _FORMER_DEFAULTS.get(base, {}).items() if x in from_the_base}


def inherited(kind: type, parent: type) -> set[str]:
    """The settings of `parent` for which the class has no default of its own."""
    own, below = parameters_of(kind), kind.__mro__[: kind.__mro__.index(parent)]
    return {
        key
        for key, default in parameters_of(parent).items()
        if key in own and same(own[key], default) and not any(key in vars(x) for x in below)
    }


def checked(kind: type, base: type, options: Table, key: str) -> Table:
    """The options, read and refused as the base's are. Those that it annotates anew are its own."""
    below = kind.__mro__[: kind.__mro__.index(base)]
    anew = {name for x in below for name in inspect.get_annotations(x)}
    names = dict.fromkeys(parameters_of(kind))
    if any(x.kind is x.VAR_KEYWORD for x in inspect.signature(kind).parameters.values()):
        names |= options
    for bare in (x for x in below if "__init__" not in vars(x)):
        if lost := (options.keys() - names.keys()) & inspect.get_annotations(bare).keys():
            raise UserError(
                f"{key}.{min(lost)} is not a setting, because {bare.__name__} is not a dataclass "
                "itself. Put @dataclass(frozen=True) above that class."
            )
    typed = {x.name for x in dataclasses.fields(base)} - anew
    own = {name: x for name, x in options.items() if name in names and name not in typed}
    fields = _fields_alone(base, tuple(names), frozenset(typed))
    made = validated(fields, options | dict.fromkeys(own), f"{key}.")
    return {name: getattr(made, name) for name in options} | own


@functools.cache
def _fields_alone(base: type, names: tuple[str, ...], typed: frozenset[str]) -> Any:
    """A dataclass without the base's `__post_init__`, which the subclass may have replaced."""
    types = {x.name: x.type for x in dataclasses.fields(base) if x.name in typed}
    return dataclasses.make_dataclass(base.__name__, [(x, types.get(x, Any), None) for x in names])


def is_storable(value: object) -> bool:
    if type(value) in (tuple, list, dict):
        parts: Any = value
        return all(map(is_storable, (*parts, *parts.values()) if type(parts) is dict else parts))
    return type(value) in (bool, int, float, str)


def same(one: object, other: object) -> bool:
    """Equal as settings, among which a list is a tuple."""
    if isinstance(one, tuple | list) and isinstance(other, tuple | list):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    return one is other or (one == other) is True
