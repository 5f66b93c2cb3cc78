"""Laying one table of settings over another."""

import fnmatch
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from popmarl.config.components import as_table, is_users_code, label
from popmarl.config.registry import PARTS
from popmarl.config.sources import MAX_DEPTH
from popmarl.config.spelling import plain, spelled
from popmarl.envs.unused_options import changed_options
from popmarl.errors import UserError
from popmarl.field_types import Spelled, Table
from popmarl.hyperparameters import FORMS
from popmarl.training.acting import is_trained

DEFAULT_MATCHMAKER = "pfsp"

_LEARNERS = ("learner", "teams.*.learner", "partners.learner")
_SELECTORS = dict.fromkeys(("env", "curriculum", "league.matchmaking", *_LEARNERS), "name") | {
    f"{learner}.{part}": kind.selector for learner in _LEARNERS for part, kind in PARTS.items()
}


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
    merged: Table = overlay(overlay({}, {"learner": base}), {"learner": overrides})["learner"]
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
    if prefix.count(".") > MAX_DEPTH:
        raise UserError(
            f"{prefix}.. is nested too deeply. Settings have at most {MAX_DEPTH} levels."
        )
    nested: Table = {}
    for dotted, value in table.items():
        key, dot, rest = str(dotted).partition(".")
        value = {rest: value} if dot else _without_numpy(value)
        if selector := selector_at(prefix + key):
            value = as_table(value, selector)
        if isinstance(value, Mapping):
            earlier = nested[key] if isinstance(nested.get(key), Mapping) else {}
            joined = _joined(earlier, _nested(value, f"{prefix}{key}."))
            value = spelled(joined, value.text) if isinstance(value, Spelled) else joined
        nested[key] = value
    return nested


def _without_numpy(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(x.item() if isinstance(x, np.generic) else x for x in value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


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
    selector = selector_at(path)
    named = old.get(selector, DEFAULT_MATCHMAKER if path == "league.matchmaking" else None)
    if named is not None and label(new.get(selector, named)) != label(named):
        return {}  # the options of another component
    if selector not in old and selector in new and is_users_code(label(new[selector])):
        return {key: x for key, x in old.items() if (key, x) != ("dtype", "auto")}  # only for ours
    if path == "env" and "name" in old:
        kept = changed_options(label(old["name"]), old, new)
        return {key: value for key, value in old.items() if key in kept}
    if old.get("kind") == "entity" and plain(new.get("attention")) is False:
        return {key: value for key, value in old.items() if key != "heads"}
    if new.keys() & FORMS:
        return {}  # another way to spread a hyperparameter
    if path == "partners" and "pool" in new:  # these describe the old pool
        pool = new["pool"]
        first = pool[0] if isinstance(pool, list | tuple) and pool else pool
        gone = {"size", "learner"} | (set() if is_trained(str(first)) else {"skill"})
        return {key: value for key, value in old.items() if key not in gone}
    if path == "log" and "points" in new:
        return {key: value for key, value in old.items() if key != "every"}  # derived from points
    return old


def selector_at(path: str) -> str:
    """The key that names the component at this dotted key, or "" if there is none."""
    return next((key for at, key in _SELECTORS.items() if fnmatch.fnmatchcase(path, at)), "")
