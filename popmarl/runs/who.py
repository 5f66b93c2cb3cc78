"""WHO: the one way to name players, in every command."""

from pathlib import Path
from typing import Any, TypeAlias

from popmarl.envs.protocol import Env
from popmarl.errors import UserError, unknown
from popmarl.runs import addresses
from popmarl.runs.exported import open_policy
from popmarl.runs.folder import Folder
from popmarl.runs.players import Lineup, Policy, weightless_lineup
from popmarl.runs.stored import open_unchanged
from popmarl.runs.trained import Trained, lineup_of
from popmarl.training.acting import WEIGHTLESS

Who: TypeAlias = str | Path | Trained | Policy


def open_run(path: str | Path, trust: bool, **code: Any) -> Trained:
    folder = Folder(path)
    return Trained(folder, open_unchanged(folder, trust, code))


def load_policy(who: str | Path, /, *, trust: bool = False, **code: Any) -> Policy:
    """An exported file, or one member of a run, as in `DIR:hiders/3`; by default the best.

    A policy of your own learner or torso needs that again, as in `learner=MyLearner`, or `trust`.
    """
    if isinstance(who, Trained):
        raise UserError(f"{who} is open already. Call its policy(team, member).")
    if who in WEIGHTLESS:
        raise UserError(f"{who} has no weights. Name a trained player, as in DIR:hiders/best.")
    if files := addresses.policy_files(who):
        if len(files) > 1:
            raise UserError(f"{who} has two teams. Name one, as in pretrained:fort/hiders.")
        return open_policy(files[0], trust, code)
    folder, team, member = addresses.parse(who)
    run = open_run(folder.path, trust, **code)
    if team is None and len(teams := run.config.env.built.teams) > 1:
        raise UserError(f"{who} has two teams. Name a member, as in {who}:{teams[0].name}/best.")
    return run.policy(team, member or "best")


def find(who: Who, env: Env, trust: bool) -> Lineup:
    """The policies that `who` names, which must be for teams of `env`."""
    who = addresses.in_game(who, env)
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
    if files := addresses.policy_files(who):
        return {p.team.name: [p] for p in (open_policy(path, trust, {}) for path in files)}
    folder, team, member = addresses.parse(who)
    run = open_run(folder.path, trust)
    if team is None:
        return lineup_of(run)
    if team not in (names := [team.name for team in run.config.env.built.teams]):
        raise unknown("team", team, names)
    return {team: lineup_of(run)[team] if member is None else [run.policy(team, member)]}
