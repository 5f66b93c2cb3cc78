"""`popmarl list`: the names that settings accept."""

import inspect

from popmarl.runs.components import KINDS
from popmarl.runs.sources import presets


def listing() -> str:
    sections = {"presets": presets()}
    for kind in KINDS:
        everything = [*kind.built_in.values(), *kind.suites.values()]
        sections[f"{kind.noun}s"] = {
            name: (inspect.getdoc(made) or "").partition("\n")[0]
            for name, made in zip(kind.names, everything, strict=True)
        }
    width = max(len(name) for section in sections.values() for name in section)
    return "\n\n".join(
        "\n".join([title, *(f"  {name:{width}}  {about}" for name, about in section.items())])
        for title, section in sections.items()
    )
