"""The user's code that settings name. No file imports any of it unless it is trusted."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from popmarl.config.components import STORED, factory_of, is_users_code, label
from popmarl.config.layering import flatten, overlay, selector_at
from popmarl.config.registry import LEARNERS, PARTS
from popmarl.config.schema import Config, to_table
from popmarl.core.errors import UserError
from popmarl.core.field_types import Table

IN_EVERY_RUN = {"seed", "steps", "horizon", "deterministic", "pbt", "log", "checkpoint"}


def code_to_use(
    source: Path,
    stored: Table,
    trust: bool,
    given: Mapping[str, Any],
    code: Mapping[str, Any] | None = None,
    advice: str = "Pass it again, as in popmarl.load(path, {keyword}), and use the run it gives",
) -> Table:
    """The layer that opens stored settings as they are, with what stands in for their code.

    Without `trust`, all of it needs a stand-in. Code that is `given` for one key serves every key
    that names it, as does `code`, by label.
    """
    return _stand_ins(source, stored, trust, given, code, advice) | marked_as_stored(stored)


def marked_as_stored(settings: Mapping[str, Any], record_more: bool = False) -> Table:
    """A layer for settings that popmarl wrote, so that no newer default reaches the user's code."""
    return {f"{key}.{STORED}": record_more for key in _components(settings)}


def imported(settings: Mapping[str, Any]) -> Table:
    """The user's games, learners and the like that trusted settings name, by label."""
    return {label(x): factory_of(LEARNERS, x, key) for key, x in _components(settings).items()}


def _components(settings: Mapping[str, Any]) -> Table:
    """`users_code`, by the key of its table, and without the parts of learners."""
    found = {key.rpartition(".")[0]: named for key, named in users_code(settings).items()}
    return {key: named for key, named in found.items() if key.rpartition(".")[2] not in PARTS}


def layers_of_file(
    path: Path, table: Table, overrides: Mapping[str, Any], trust: bool
) -> list[Any]:
    """To train from. Without `trust`, the overrides must name or drop all of the file's code."""

    def may_stay(options: Mapping[str, Any], *names: object) -> Collection[str]:
        return options.keys() if any(is_users_code(label(x)) for x in names) else ()

    merged = overlay(overlay({}, table), overrides, "", may_stay)
    passed = _stand_ins(path, merged, trust, overrides, None, "Name it again, in an override")
    learner = table.get("learner")
    if table.keys() >= IN_EVERY_RUN and isinstance(learner, dict) and len(learner) > 1:
        table = overlay(overlay({}, table), marked_as_stored(table, record_more=True))
    return [table, overrides, passed]


def _stand_ins(
    source: Path,
    stored: Table,
    trust: bool,
    given: Mapping[str, Any],
    code: Mapping[str, Any] | None,
    advice: str,
) -> Table:
    passed = users_code(given)
    known = {label(named): named for named in passed.values()} | dict(code or {})
    for key, name in users_code(stored).items():
        if isinstance(name, str) and name in known:
            passed.setdefault(key, known[name])
        elif not trust and key not in dict(flatten(overlay({}, given))):
            advice = advice.format(keyword=_as_keyword(key, label(name)))
            raise UserError(
                f"{source} needs the code {name!r} for {key}. {advice}. Or, if you trust its "
                "author, let it import that with --trust (trust=True)."
            )
    return passed


def _as_keyword(key: str, name: str) -> str:
    """The argument that passes this code in Python, such as `env=MyEnv`."""
    table = key.rpartition(".")[0]
    code = re.split(r"\W", name.removesuffix(" object>"))[-1] or "..."
    code += "(...)" * name.endswith(" object>")
    return f"{table}={code}" if table.isidentifier() else f"**{{{table!r}: {code}}}"


def code_in(config: Config) -> dict[str, Any]:
    """The user's code that these settings hold, by its label."""
    return {label(x): x for x in users_code(to_table(config, with_code=True)).values()}


def users_code(settings: Mapping[str, Any]) -> Table:
    """The settings that name a user's code, by dotted key."""
    return {
        key: value
        for key, value in flatten(overlay({}, settings))
        if selector_at(key.rpartition(".")[0]) == key.rpartition(".")[2]
        and is_users_code(label(value))
    }
