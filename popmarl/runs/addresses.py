"""`DIR:hiders/best`: the way to name part of a run."""

from pathlib import Path
from typing import NamedTuple

from popmarl.errors import UserError
from popmarl.runs.folder import Folder


class Address(NamedTuple):
    folder: Folder
    team: str | None = None
    member: str | None = None


def parse(who: str | Path) -> Address:
    """The folder must exist, since a colon may be part of its name."""
    if isinstance(who, str | Path) and Folder(who).path.exists():
        return Address(Folder(who))
    path, _, part = str(who).rpartition(":")
    if not (path and Folder(path).path.exists()):
        raise UserError(
            f"{str(who)!r} names no player. Give random, scripted, a run folder that exists, "
            "or part of one, as in DIR:hiders/best or DIR:hiders/0."
        )
    team, slash, member = part.partition("/")
    return Address(Folder(path), team, member if slash else None)
