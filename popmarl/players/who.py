"""WHO: the names of players, in every command and setting.

- `random` takes uniformly random legal actions.
- `scripted` is the game's scripted player. Hide-and-seek, its transfer tests, `maxatar/breakout`
  and most solved games have one. `scripted:fort` is one of a game's further scripts, such as the
  courtyard's.
- `pretrained`, `pretrained:fort` and `pretrained:rooms/hiders` are hide-and-seek policies that
  ship with popmarl. `pretrained:connect_four` is a player that can search.
- `FILE.safetensors` is an exported policy.
- `DIR` is every member of every team of a run, or of each run in a folder of seeds.
- `DIR:hiders` is one team's members, and `DIR:hiders/3` is one member, counted from 0.
- `DIR:hiders/1@122880` is the snapshot of member 1 at that step, as `popmarl league` lists it.
- `DIR:hiders/best` is the member with the highest mean return against the run's other teams, in
  episodes of at most 10,000 steps.
- `DIR:hiders/mixture` is the team's Nash mixture of members and snapshots.
- `DIR:hiders/result` is the team's result, which is one of those two.
- `DIR:best`, `DIR:mixture` and `DIR:result` are the same for every team.

One rule says which of WHO's teams plays for a team of the game, in every command and in `init_from`
and `partners.pool`. It is the team of the same name, or else one whose views and actions fit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from popmarl.config.components import is_users_code
from popmarl.config.layering import overlay_component
from popmarl.config.make_env import load_env
from popmarl.config.plan import make_plan
from popmarl.config.registry import MATCHMAKERS
from popmarl.core.errors import UserError, unknown
from popmarl.core.field_types import Table
from popmarl.envs.protocol import Env
from popmarl.players.members import lineup_of
from popmarl.players.saved_run import SavedRun, several_seeds
from popmarl.policies.exported import open_policy
from popmarl.policies.policy import Lineup, Policy, baseline_lineup, fits_view, misfit, of_one_size
from popmarl.spaces.teams import Team
from popmarl.storage import player_names, policy_file
from popmarl.storage.folder import Folder
from popmarl.storage.player_names import MIXTURE, RESULT, Address
from popmarl.storage.seeds import sound_runs
from popmarl.storage.stored_settings import open_unchanged
from popmarl.training.acting import is_baseline

PlayerSpec: TypeAlias = str | Path | SavedRun | Policy | Mapping[str, Policy]


@dataclass(frozen=True)
class Players:
    """Those whom a WHO names. `team` is always one of their own teams, and not of another game."""

    who: object
    _lineup: Lineup  # of runs, all members of the teams that were named
    runs: Sequence[SavedRun] = ()  # several, for a folder of seeds
    member: str | None = None

    @property
    def run(self) -> SavedRun | None:
        return self.runs[0] if len(self.runs) == 1 else None

    @property
    def teams(self) -> list[str]:
        return list(self._lineup)

    def of(self, team: str) -> Sequence[Policy]:
        named = [run.policy(team, self.member) for run in self.runs if self.member]
        return of_one_size(named) or self._lineup[team]

    def one_of(self, team: str) -> Policy:
        """Where several members were named, their result."""
        if len(self.runs) > 1:
            raise several_seeds(self.runs[0].path.parent, self.runs[0].path)
        return self.run.policy(team, self.member or RESULT) if self.run else self._lineup[team][0]

    def team_for(self, team: Team, env: Env) -> str:
        """The team that plays for this one of the game, since one must."""
        return _stand_in(team, env.teams, _spaces(self._lineup))

    def teams_for(self, env: Env) -> dict[str, str]:
        """The same for each of the game's teams, leaving out those that have nobody."""
        if not (seats := _dealt(env.teams, _spaces(self._lineup))):
            fault = misfit(next(iter(self._lineup.values()))[0], env.teams[0])
            raise UserError(f"{self.who} fits no team of this game. {fault}")
        return seats

    def lineup(self, env: Env) -> Lineup:
        return {name: self.of(team) for name, team in self.teams_for(env).items()}


@dataclass(frozen=True)
class Finder:
    """Opens what a WHO names, and each run only once.

    The user's code that those need is `given` as settings are, or is in `code` by its label.
    """

    trust: bool
    code: Mapping[str, Any] | None = None
    given: Mapping[str, Any] = field(default_factory=dict)
    _runs: dict[Path, list[SavedRun]] = field(default_factory=dict)

    def __call__(self, who: PlayerSpec | Address, env: Env | None) -> Players:
        """Without a game there is no `random` or `scripted`."""
        if isinstance(who, SavedRun):
            return Players(who, lineup_of(who), [who])
        if isinstance(who, Policy):
            return Players(who, {who.team.name: [who]})
        if isinstance(who, Mapping) and who and all(isinstance(x, Policy) for x in who.values()):
            return Players(who, {team: [policy] for team, policy in who.items()})
        if is_baseline(who):
            if env is None:
                raise UserError(f"{who} has no weights. Name a trained player, as in DIR:hiders.")
            return Players(who, baseline_lineup(str(who), env))
        if files := player_names.policy_files(who, env):
            policies = (open_policy(x, self.trust, self.given, self.code) for x in files)
            return Players(who, {policy.team.name: [policy] for policy in policies})
        folder, team, member = player_names.parse(who)
        runs = self.runs_in(folder)
        if team is not None and team not in runs[0].plan.players:
            raise unknown("team", team, runs[0].plan.players)
        teams = runs[0].plan.players if team is None else [team]
        lineup: Lineup = {x: [p for run in runs for p in lineup_of(run)[x]] for x in teams}
        return Players(who, lineup, runs, member)

    def runs_in(self, folder: Folder) -> list[SavedRun]:
        """The run, or in a folder of seeds each sound one."""
        if folder.path not in self._runs:
            self._runs[folder.path] = sound_runs(folder, self.open)
        return self._runs[folder.path]

    def open(self, folder: Folder) -> SavedRun:
        config = open_unchanged(folder, self.trust, self.given, self.code)
        return SavedRun(folder, make_plan(config))


def load_policy(who: str | Path, /, *, trust: bool = False, **code: Any) -> Policy:
    """An exported file, or one player of a run, as in `DIR:hiders/3`; by default the result.

    A policy of your own learner or torso needs that again, as in `learner=MyLearner`, or `trust`.
    """
    if isinstance(who, SavedRun):
        raise UserError(f"{who} is open already. Call its policy(team, member).")
    found = Finder(trust, given=code)(who, None)
    first, *others = found.teams
    if others and not (found.runs and found.runs[0].plan.league.symmetric):
        example = f"{who}{'/' if ':' in str(who) else ':'}{first}"
        if found.runs:
            example = f"{found.runs[0].path}:{first}/{found.member or RESULT}"
        raise UserError(f"{who} has several teams. Name one, as in {example}.")
    return found.one_of(first)


# Who plays for a team


def players_for(team: Team, lineup: Lineup) -> Sequence[Policy]:
    return lineup[_stand_in(team, [team], _spaces(lineup))]


def _spaces(lineup: Lineup) -> dict[str, Team]:
    return {name: side[0].team for name, side in lineup.items()}


def _dealt(teams: Sequence[Team], offered: Mapping[str, Team]) -> dict[str, str]:
    """Each team gets its namesake. Those that the game lacks take the other teams that they fit,
    in turn."""
    seats, strangers = {}, [x for x in offered if all(x != team.name for team in teams)]
    for team in teams:
        if team.name in offered:
            seats[team.name] = team.name
        elif fitting := [name for name in strangers if _fits(offered[name], team)]:
            seats[team.name] = fitting[0]
            strangers.append(strangers.pop(strangers.index(fitting[0])))
    return seats


def _stand_in(team: Team, teams: Sequence[Team], offered: Mapping[str, Team]) -> str:
    """A team that is dealt nobody gets the first that fits. Failing that it gets the first, who is
    refused as it is seated, but may still have layers to pass on."""
    fitting = (name for name, own in offered.items() if _fits(own, team))
    return _dealt(teams, offered).get(team.name, next(fitting, next(iter(offered))))


def _fits(offered: Team, team: Team) -> bool:
    return offered.actions == team.actions and fits_view(offered.view, team.view, any_rows=True)


# What a run's settings must say of a WHO


class Outline(NamedTuple):
    """What it takes to seat the players that a WHO names for one team."""

    learner: Table
    players: int
    mixture: int | None  # the most policies that one of them may draw from


def outline(who: str | Address, team: Team, env: Env) -> Outline:
    """From stored settings alone. It reads no checkpoint, plays no game and imports no code."""
    if files := player_names.policy_files(who, env):
        by_team = {own.name: (own, about) for own, about in map(policy_file.read_about, files)}
        about = by_team[_stand_in(team, env.teams, {x: y[0] for x, y in by_team.items()})][1]
        return Outline(dict(about["learner"]), 1, about.get("mixture"))
    folder, source, member = player_names.parse(who)
    stored = folder.settings()
    tables, league, population = stored.get("teams", {}), stored["league"], stored["population"]
    if league.get("symmetric"):
        source = next(iter(tables), None)  # only the first team can have a table
    elif source is None and tables:
        # A game of the user's own can't be built yet, and is most likely this one.
        played = env if is_users_code(stored["env"]["name"]) else load_env(stored["env"])
        source = _stand_in(team, env.teams, {x.name: x for x in played.teams})
    own = tables.get(source, {})
    mixture = own.get("mixture")
    if member == RESULT:  # a user's matchmaker is not imported, so its result may be a mixture
        member = getattr(MATCHMAKERS.built_in.get(league["matchmaking"]["name"]), "result", MIXTURE)
    if member == MIXTURE:
        mixture = population * (mixture or 1) + (0 if own.get("frozen") else league["snapshots"])
    learner = overlay_component(stored["learner"], own.get("learner", {}))
    return Outline(learner, 1 if member else population, mixture)
