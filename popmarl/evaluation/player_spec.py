"""WHO: the one way to name players, in every command."""

from pathlib import Path
from typing import Any, TypeAlias

from popmarl.config.plan import make_plan
from popmarl.envs.protocol import Env
from popmarl.errors import UserError, unknown
from popmarl.evaluation.exported import open_policy
from popmarl.evaluation.members import lineup_of
from popmarl.evaluation.policy import Lineup, Policy, baseline_lineup, misfit
from popmarl.evaluation.saved_run import SavedRun
from popmarl.storage import player_names
from popmarl.storage.folder import Folder
from popmarl.storage.stored_settings import open_unchanged
from popmarl.training.acting import is_baseline

PlayerSpec: TypeAlias = str | Path | SavedRun | Policy


def open_run(path: str | Path, trust: bool, **code: Any) -> SavedRun:
    folder = Folder(path)
    return SavedRun(folder, make_plan(open_unchanged(folder, trust, code)))


def load_policy(who: str | Path, /, *, trust: bool = False, **code: Any) -> Policy:
    """An exported file, or one member of a run, as in `DIR:hiders/3`; by default the best.

    A policy of your own learner or torso needs that again, as in `learner=MyLearner`, or `trust`.
    """
    if isinstance(who, SavedRun):
        raise UserError(f"{who} is open already. Call its policy(team, member).")
    if is_baseline(who):
        raise UserError(f"{who} has no weights. Name a trained player, as in DIR:hiders/best.")
    if files := player_names.policy_files(who):
        if len(files) > 1:
            raise UserError(f"{who} has two teams. Name one, as in pretrained:fort/hiders.")
        return open_policy(files[0], trust, code)
    folder, team, member = player_names.parse(who)
    run = open_run(folder.path, trust, **code)
    if team is None and len(teams := run.plan.env.teams) > 1:
        raise UserError(
            f"{who} has several teams. Name a member, as in {who}:{teams[0].name}/best."
        )
    return run.policy(team, member or "best")


def find(who: PlayerSpec, env: Env, trust: bool) -> Lineup:
    """The policies that `who` names, by the teams of `env`.

    Those of a team that the game lacks take each of its remaining teams whose spaces fit.
    """
    who = player_names.in_game(who, env)
    lineup = baseline_lineup(str(who), env) if is_baseline(who) else _trained(who, trust)
    seated = {team.name: lineup[team.name] for team in env.teams if team.name in lineup}
    strangers, faults = [side for name, side in lineup.items() if name not in seated], []
    for team in env.teams if strangers else ():
        faults += (own := [misfit(side[0], team) for side in strangers])
        if team.name not in seated and None in own:
            strangers.append(strangers.pop(own.index(None)))  # so that several take turns
            seated[team.name] = strangers[-1]
    if not seated:
        raise UserError(f"{who} fits no team of this game. {faults[0]}")
    return seated


def _trained(who: PlayerSpec, trust: bool) -> Lineup:
    if isinstance(who, Policy):
        return {who.team.name: [who]}
    if isinstance(who, SavedRun):
        return lineup_of(who)
    if files := player_names.policy_files(who):
        return {p.team.name: [p] for p in (open_policy(path, trust, {}) for path in files)}
    folder, team, member = player_names.parse(who)
    run = open_run(folder.path, trust)
    if team is None:
        return lineup_of(run)
    if team not in (names := [team.name for team in run.plan.env.teams]):
        raise unknown("team", team, names)
    return {team: lineup_of(run)[team] if member is None else [run.policy(team, member)]}
