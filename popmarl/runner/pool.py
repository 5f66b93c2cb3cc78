"""`partners.pool`: the frozen policies that a run copies from other runs and files."""

import functools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from popmarl.config.plan import Plan, make_plan
from popmarl.errors import UserError
from popmarl.evaluation import scores
from popmarl.evaluation.exported import open_policy
from popmarl.evaluation.members import lineup_of, snapshots_of
from popmarl.evaluation.policy import Lineup, Policy, is_finite, misfit, stacked
from popmarl.evaluation.saved_run import SavedRun
from popmarl.experience import PyTree
from popmarl.learners.protocol import Learner
from popmarl.runner.warm_start import same_network
from popmarl.runtime import cluster
from popmarl.storage import player_names
from popmarl.storage.player_names import Address
from popmarl.storage.stored_settings import open_config

_EPISODES, _STEP_CAP = 32, 10_000  # that measure a snapshot's skill


def sources(pool: Sequence[str], team: str, env: object) -> Iterator[Path | Address]:
    """Each file and each single member or snapshot that the pool names. It imports no code."""
    for who in pool:
        if path := player_names.policy_file_for(team, who, env):
            yield path
            continue
        folder, source, member = player_names.parse(who)
        stored = folder.settings()
        seeds, members = stored["seed"], map(str, range(stored["population"]))
        folders = map(folder.of_seed, seeds) if isinstance(seeds, list) else [folder]
        names = [member] if member else list(members)
        yield from (Address(own, source, name) for own in folders for name in names)


def has_history(source: Path | Address) -> bool:
    """Whether it is a member, from among whose snapshots `partners.skill` can choose."""
    return isinstance(source, Address) and "@" not in str(source.member)


def frozen_policies(plan: Plan, trust: bool) -> PyTree | None:
    """[partner], if the pool is from other runs. Only the start of a run needs them."""
    if not (plan.partners and isinstance(plan.partner, Learner) and plan.partners.pool == "frozen"):
        return None
    try:
        policies = _chosen(plan, trust)
    except UserError as error:
        raise UserError(f"In partners.pool: {error}") from None
    return stacked(policies)


def _chosen(plan: Plan, trust: bool) -> list[Policy]:
    """Every source is checked before any game is played."""
    assert plan.partners
    settings, runs = plan.settings["partners"], dict[Path, SavedRun]()
    found: list[tuple[Policy, SavedRun | None]] = []
    for source in sources(settings["pool"], plan.partners.team, plan.env):
        run = None
        if isinstance(source, Path):
            policy = open_policy(source, trust, {}, plan.code)
        else:
            if (path := source.folder.path) not in runs:
                config = open_config(source.folder, trust, {}, plan.code)
                runs[path] = SavedRun(source.folder, make_plan(config))
            run = runs[path]
            policy = run.policy(
                source.team or _team_in(run, plan.partners.team), str(source.member)
            )
        _require_fit(plan, policy, source if run is None else run.path)
        found.append((policy, run if has_history(source) else None))

    policies = [policy for policy, _ in found]
    if skills := settings.get("skill"):
        teams = dict.fromkeys((run, policy.team.name) for policy, run in found if run)
        stages = {key: _stages(*key) for key in teams}
        policies = [
            chosen
            for policy, run in found
            for chosen in (
                _by_skill(policy, *stages[run, policy.team.name], skills) if run else [policy]
            )
        ]
    if len(policies) != plan.partners.slots:
        raise UserError(
            f"It has {len(policies)} partners, and not the {plan.partners.slots} of partners.size. "
            "Its runs have changed, so configure this run again."
        )
    if not any(sound := list(map(is_finite, policies))):
        raise UserError("Every partner has diverged. Name others.")
    if not all(sound):
        warnings.warn(f"{sound.count(False)} partners have diverged, and won't play.", stacklevel=2)
    return policies


def _team_in(run: SavedRun, team: str) -> str:
    """The team of that name, or else the run's first."""
    return team if team in run.plan.players else next(iter(run.plan.players))


def _require_fit(plan: Plan, policy: Policy, source: object) -> None:
    assert plan.partners
    assert isinstance(plan.partner, Learner)
    team = next(x for x in plan.env.teams if x.name == plan.partners.team)
    if not policy._about:
        raise UserError(f"The {policy.team.name} of {source} have no weights. Name trained ones.")
    if fault := misfit(policy, team):
        was, now = policy._about["env"]["name"], plan.env_setting.name
        raise UserError(f"{source} played {was}, and doesn't fit {now} here. {fault}")
    name = plan.settings["partners"].get("learner", plan.learner_settings[team.name])["name"]
    if not same_network(policy, plan.partner, name, team):
        raise UserError(
            f"{source} has another learner or network than the pool's, and all partners must share "
            "one. Name runs that agree in these. For a learner of your own, set partners.learner."
        )


def _stages(run: SavedRun, team: str) -> tuple[list[Policy], list[float]]:
    """The snapshots from the oldest, and then the members; and what each earns."""
    players = list(filter(is_finite, (*snapshots_of(run, team).values(), *lineup_of(run)[team])))
    return players, cluster.run_on_leader(functools.partial(_skills, run, team, players))


def _skills(run: SavedRun, team: str, players: Sequence[Policy]) -> list[float]:
    """Each player's return among copies of itself, against any other teams' members."""
    rivals = {name: side for name, side in lineup_of(run).items() if name != team}
    lineup: Lineup = {team: players}
    result = scores.score(run.plan.env, lineup, rivals or None, _EPISODES, 0, None, _STEP_CAP)
    return [float(x or 0) for x in result["teams"][team]["members"]]


def _by_skill(
    member: Policy, players: Sequence[Policy], earned: Sequence[float], skills: Sequence[float]
) -> list[Policy]:
    """For each skill, the stage of the member's training that is nearest to it.

    0 is the team's lowest return, and 1 the member's highest. Of equals, a skill above ½ takes the
    latest, and the others take the earliest.
    """
    own = [n for n, x in enumerate(players) if x._about["member"] == member._about["member"]]
    if not own:
        return [member] * len(skills)
    returns, low, chosen = np.array(earned)[own], min(earned), []
    for skill in skills:
        gaps = np.abs(returns - (low + skill * (returns.max() - low)))
        nearest = np.flatnonzero(gaps == gaps.min())
        chosen.append(players[own[nearest[-1 if skill > 0.5 else 0]]])
    return chosen
