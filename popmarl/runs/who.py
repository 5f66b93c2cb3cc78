"""WHO: the one way to name players, in every command."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from popmarl.envs.protocol import Env
from popmarl.errors import UserError, unknown
from popmarl.runs.folder import Folder
from popmarl.runs.players import Lineup, Policy, random_lineup, scripted_lineup
from popmarl.runs.stored import open_config
from popmarl.runs.trained import Trained, lineup_of

Who: TypeAlias = str | Path | Trained | Policy

_BUILT_IN: dict[str, Callable[[Env], Lineup]] = {
    "random": random_lineup,
    "scripted": scripted_lineup,
}


def open_run(path: str | Path, trust: bool) -> Trained:
    folder = Folder(path)
    return Trained(folder, open_config(folder, trust, {}))


def find(who: Who, env: Env, trust: bool) -> Lineup:
    """The policies that `who` names, which must be for teams of `env`."""
    lineup = (
        _BUILT_IN[who](env) if isinstance(who, str) and who in _BUILT_IN else _trained(who, trust)
    )
    names = [team.name for team in env.teams]
    if strangers := [team for team in lineup if team not in names]:
        raise UserError(
            f"{who} plays for the team {strangers[0]!r}, but this game has {' and '.join(names)}. "
            "Name players that were trained on this game."
        )
    return lineup


def _trained(who: Who, trust: bool) -> Lineup:
    if isinstance(who, Policy):
        return {who.team.name: [who]}
    if isinstance(who, Trained):
        return lineup_of(who)
    if isinstance(who, str | Path) and Folder(who).path.exists():
        return lineup_of(open_run(who, trust))

    path, _, part = str(who).rpartition(":")
    if not (path and Folder(path).path.exists()):
        raise UserError(
            f"{str(who)!r} names no player. Give random, scripted, a run folder that exists, "
            "or part of one, as in DIR:hiders/best or DIR:hiders/0."
        )
    run, (team, slash, member) = open_run(path, trust), part.partition("/")
    if team not in (names := [team.name for team in run.config.env.built.teams]):
        raise unknown("team", team, names)
    return {team: [run.policy(team, member)] if slash else lineup_of(run)[team]}
