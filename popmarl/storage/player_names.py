"""The names of trained players, such as `DIR:hiders/best` and `pretrained:fort`."""

import os
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from popmarl.envs.hide_and_seek.courtyard import Courtyard
from popmarl.envs.hide_and_seek.game import SIDES
from popmarl.envs.hide_and_seek.rooms import Rooms
from popmarl.envs.hide_and_seek.transfer.task import Task
from popmarl.errors import UserError, unknown
from popmarl.field_types import as_spelled
from popmarl.league.archive import Archive
from popmarl.storage.folder import Folder

T = TypeVar("T")

PHASES = ("chase", "fort", "ramp_use", "ramp_defence")  # of the quadrant
SIX_PHASES = (*PHASES, "box_surfing", "surf_defence")  # of the courtyard
ROOMS, COURTYARD = "rooms", "courtyard"
_PRETRAINED = Path(__file__).parent.parent / "pretrained"


class Address(NamedTuple):
    folder: Folder
    team: str | None = None
    member: str | None = None


def policy_files(who: object) -> list[Path]:
    """The exported policies that `who` names, one for each of its teams. A run has none."""
    word, _, part = str(who).partition(":")
    if not (isinstance(who, str) and word == "pretrained"):
        is_file = isinstance(who, str | Path) and os.path.isfile(Path(who).expanduser())  # noqa: PTH113
        return [Path(str(who)).expanduser()] if is_file else []
    folder, team = _shipped_pair(part.split("/"))
    by_team = {path.stem: path for path in sorted(folder.glob("*.safetensors"))}
    if team and team not in by_team:
        raise unknown("team", team, by_team)
    return [by_team[team]] if team else list(by_team.values())


def _shipped_pair(words: list[str]) -> tuple[Path, str]:
    """The folder that `[MAP/]PHASE[/TEAM]` names, and the team or ""."""
    known = (*SIX_PHASES, ROOMS, COURTYARD)
    if (first := as_spelled(words[0] or PHASES[-1], known)) not in known:
        raise unknown("shipped pair", first, known)
    has_phase = len(words) > 1 and words[1] not in ("", *SIDES)
    if first in PHASES or (first == ROOMS and not has_phase):
        return _PRETRAINED / first, "/".join(words[1:])
    if first in SIX_PHASES:
        words = [COURTYARD, *words]
    elif not has_phase:
        words = [first, SIX_PHASES[-1], *words[1:]]
    place, phases = (ROOMS, PHASES[2:]) if first == ROOMS else (COURTYARD, SIX_PHASES)
    if (phase := as_spelled(words[1], phases)) not in phases:
        raise unknown("phase", phase, phases)
    return _PRETRAINED / place / phase, "/".join(words[2:])


def in_game(who: T, env: object) -> T | str:
    """`pretrained`, and where ramps lock also a phase's name, mean the pairs of this map."""
    if not isinstance(who, str):
        return who
    word, _, part = who.partition(":")
    is_phase = as_spelled(part.partition("/")[0], PHASES) in ("", *PHASES)
    if word != "pretrained" or not is_phase:
        return who
    if isinstance(env, Task) or (isinstance(env, Rooms) and env.ramp_locks):
        return f"{word}:{ROOMS}/{part or PHASES[-1]}"
    if isinstance(env, Courtyard):
        return f"{word}:{COURTYARD}/{part}".removesuffix("/")
    return f"{word}:{ROOMS}" if isinstance(env, Rooms) and not part else who


def policy_file_for(team: str, who: str, env: object) -> Path | None:
    """Of a pair, the team's own."""
    return min(policy_files(in_game(who, env)), key=lambda path: path.stem != team, default=None)


def parse(who: str | Path) -> Address:
    """Part of a run. The folder must exist, since a colon may be part of its name, or of a team's.

    The last slash comes before the member, so the whole of a team `a/b` is `DIR:a/b/`.
    """
    if isinstance(who, str | Path) and Folder(who).path.exists():
        return Address(Folder(who))
    path = str(who).rpartition(":")[0]
    while path and not Folder(path).path.exists():
        path = path.rpartition(":")[0]
    if not path:
        raise UserError(
            f"{str(who)!r} names no player. Give random, scripted, pretrained, an exported file or "
            "a run folder that exists, or part of a run, as in DIR:hiders/best or DIR:hiders/0."
        )
    part = str(who)[len(path) + 1 :]
    team, slash, member = part.rpartition("/")
    return Address(Folder(path), team if slash else part, member if slash and member else None)


def slot_names(archive: Archive, round_steps: int) -> dict[int, str]:
    """The members, and then the snapshots from the oldest: `1@5000` is 1 after 5,000 steps."""
    slots = np.lexsort((archive.born, ~archive.live))
    return {
        int(slot): f"{archive.owner[slot]}"
        + ("" if archive.live[slot] else f"@{int(archive.born[slot]) * round_steps}")
        for slot in slots
        if archive.filled[slot]
    }
