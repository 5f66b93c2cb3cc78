"""`popmarl list`: the names that settings accept."""

import inspect

from popmarl.cli.tables import aligned
from popmarl.config.registry import KINDS
from popmarl.config.sources import presets


def listing() -> str:
    sections = {"presets": presets()}
    for kind in KINDS:
        everything = [*kind.built_in.values(), *kind.suites.values()]
        sections[kind.plural or f"{kind.noun}s"] = {
            name: (inspect.getdoc(made) or "").partition("\n")[0]
            for name, made in zip(kind.names, everything, strict=True)
        }
    tables = (aligned((("", *row) for row in x.items()), "<<<") for x in sections.values())
    return "\n\n".join("\n".join([title, *x]) for title, x in zip(sections, tables, strict=True))
