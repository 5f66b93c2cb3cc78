"""WHO: the one way to name players, in every command."""

from pathlib import Path
from typing import TypeAlias

from popmarl.envs.protocol import Env
from popmarl.errors import UserError, unknown
from popmarl.runs import addresses
from popmarl.runs.folder import Folder
from popmarl.runs.players import Lineup, Policy, weightless_lineup
from popmarl.runs.stored import open_config
from popmarl.runs.trained import Trained, lineup_of
from popmarl.training.acting import WEIGHTLESS

Who: TypeAlias = str | Path | Trained | Policy


def open_run(path: str | Path, trust: bool) -> Trained:
    folder = Folder(path)
    return Trained(folder, open_config(folder, trust, {}))


def find(who: Who, env: Env, trust: bool) -> Lineup:
    """The policies that `who` names, which must be for teams of `env`."""
    lineup = weightless_lineup(str(who), env) if who in WEIGHTLESS else _trained(who, trust)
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
    folder, team, member = addresses.parse(who)
    run = open_run(folder.path, trust)
    if team is None:
        return lineup_of(run)
    if team not in (names := [team.name for team in run.config.env.built.teams]):
        raise unknown("team", team, names)
    return {team: lineup_of(run)[team] if member is None else [run.policy(team, member)]}
