"""Laying one table of settings over another."""

import fnmatch
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from popmarl.errors import UserError
from popmarl.hyperparameters import FORMS
from popmarl.runs.components import as_table, label
from popmarl.runs.sources import Table

_MAX_DEPTH = 16
_COMPONENTS = ("env", "learner", "teams.*.learner", "league.matchmaking")


def overlay(base: Mapping[str, Any], overrides: Mapping[str, Any], prefix: str = "") -> Table:
    """`base` with `overrides` on top. Keys may be dotted. Neither argument changes."""
    merged = dict(base)
    for key, value in _nested(overrides, prefix).items():
        old, path = merged.get(key), prefix + key
        if isinstance(old, Mapping) and isinstance(value, Mapping):
            value = overlay(_surviving(old, value, path), value, f"{path}.")
        merged[key] = value
    return merged


def overlay_component(base: Table, overrides: Table) -> Table:
    """A component's table with another on top."""
    merged: Table = overlay({"learner": base}, {"learner": overrides})["learner"]
    return merged


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every value, by dotted key."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _nested(table: Mapping[str, Any], prefix: str) -> Table:
    """The table with no dotted keys, and with every component in its long form."""
    if prefix.count(".") > _MAX_DEPTH:
        raise UserError(
            f"{prefix}.. is nested too deeply. Settings have at most {_MAX_DEPTH} levels."
        )
    nested: Table = {}
    for dotted, value in table.items():
        key, dot, rest = str(dotted).partition(".")
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        value = {rest: value} if dot else value
        if is_component(prefix + key):
            value = as_table(value)
        if isinstance(value, Mapping):
            earlier = nested[key] if isinstance(nested.get(key), Mapping) else {}
            value = _nested(value, f"{prefix}{key}.")
            value = _joined(earlier, value)
        nested[key] = value
    return nested


def _joined(first: Table, second: Table) -> Table:
    """Two parts of one layer. Their order doesn't matter, unless they set the same key."""
    shared = {
        key: _joined(first[key], value)
        for key, value in second.items()
        if isinstance(value, dict) and isinstance(first.get(key), dict)
    }
    return first | second | shared


def _surviving(old: Mapping[str, Any], new: Mapping[str, Any], path: str) -> Mapping[str, Any]:
    """The part of a table that still has a meaning under `new`."""
    if (
        is_component(path)
        and "name" in old
        and label(new.get("name", old["name"])) != label(old["name"])
    ):
        return {}  # the options of another component
    if new.keys() & FORMS:
        return {}  # another way to spread a hyperparameter
    if path == "log" and "points" in new:
        return {key: value for key, value in old.items() if key != "every"}  # derived from points
    return old


def is_component(path: str) -> bool:
    return any(fnmatch.fnmatchcase(path, pattern) for pattern in _COMPONENTS)
