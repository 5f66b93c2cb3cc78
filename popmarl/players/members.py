"""A run's members, snapshots and results, as policies.

The matchmaker decides what a team's result is:

- Under `twins` it is the mixture, which is chosen against best responses.
- Under `nash` and `psro` it is the mixture. The members are only best responses to it, and may be
  easy to beat.
- Under `alphastar` it is the best main agent.
- Under any other built-in matchmaker it is the best member.

A mixture draws one policy for each episode, and keeps the draw in its memory. Teammates share the
draw. Its weights are those that `popmarl league DIR` prints, so finding them takes that round
robin. An exported mixture keeps them. Only a game between competing teams has mixtures, and a
symmetric league has one for all of its teams.

A mixture can be a frozen team, or be in a pool of partners, but it can't be trained further. Each
of its policies is computed at every step, so its cost grows with their number.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import jax
import numpy as np
from jax import Array

from popmarl.arrays.trees import by_name, take
from popmarl.config.plan import Plan
from popmarl.config.registry import LEARNERS
from popmarl.config.schema import to_table
from popmarl.core.errors import UserError, unknown
from popmarl.core.field_types import Table
from popmarl.envs.games.solvable import Solvable
from popmarl.league.matchmaking import RECENT
from popmarl.learners.mixture import Mixture
from popmarl.learners.protocol import Learner, Player
from popmarl.learners.transfer import part_of, policy_of, weights_of
from popmarl.matches import scores
from popmarl.matches.contest import MAX_PLAYERS, Contest
from popmarl.matches.results import MemberScore, TeamScore
from popmarl.matches.scores import Seating, beside
from popmarl.policies.policy import Lineup, Policy, is_finite, mixed, without_sparring
from popmarl.storage.player_names import BEST, MIXTURE, RESULT, slot_names
from popmarl.storage.rows import shortest_float
from popmarl.training.roster import Member
from popmarl.training.round import State

_RANKING_SEED = 2**32 - 1  # not a seed that anyone would evaluate the winner on


class Members:
    """A subclass says where the state is from."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @functools.cached_property
    def _state(self) -> State:
        """On the host, with real members only."""
        raise NotImplementedError

    @property
    def steps(self) -> int:
        """How many steps each member has taken."""
        return self._rounds * self.plan.round_steps

    def members(self) -> list[MemberScore]:
        """Each member's `team`, `member`, `hyperparameters` and `score`.

        The score is its mean return in fresh games, against the other teams' members but for
        exploiters, and beside any frozen partners. Each is cut off after 10,000 steps.
        A member that has diverged scores −∞. The score decides who is `best`. A report's final
        score comes from other games, in which competing teams meet random players.
        """
        return [
            {
                "team": team,
                "member": number,
                "hyperparameters": {
                    n: shortest_float(x[number]) for n, x in members.hyperparameters.items()
                },
                "score": self._scores[team][number],
            }
            for team, members in self._state.members.items()
            for number in range(self.plan.population)
        ]

    def policy(self, team: str | None = None, member: int | str = RESULT) -> Policy:
        """The team's "result", "best" or "mixture", a member by number, or a snapshot by name.

        A snapshot's name is as in "1@122880". The matchmaker says what the result is. A run of one
        population needs no `team`.
        """
        teams = self.plan.population_of
        if team is None and len(set(teams.values())) > 1:
            raise UserError(f"This run has several teams. Name one: {' or '.join(teams)}.")
        team = next(iter(teams)) if team is None else team
        if team not in list(teams):
            raise unknown("team", team, teams)
        if (name := str(member)) == RESULT:
            name = MIXTURE if has_mixture(self, team) else BEST
        if name == MIXTURE:
            return self._mixtures[team]
        if "@" not in name:
            return self._lineup[team][self._number(team, name)]
        if not (snapshots := snapshots_of(self, team)):
            raise UserError("This run has no snapshots. Give 'best' or a member's number.")
        if name not in snapshots:
            raise unknown("snapshot", name, snapshots)
        return snapshots[name]

    def _number(self, team: str, member: str) -> int:
        if member == BEST:
            return self._best(team)
        if member not in map(str, range(self.plan.population)):
            raise UserError(
                f"The {team} have no member {member}. Give 'result', 'best', 'mixture' or a "
                f"number from 0 to {self.plan.population - 1}."
            )
        return int(member)

    def _best(self, team: str) -> int:
        """Never an exploiter, nor one that has diverged. No games are played without a choice."""
        side = self._lineup[team]
        numbers = [side.index(x) for x in without_sparring(side) if is_finite(x)]
        if not numbers:
            raise UserError(
                f"Every one of the {team} that could be the best has diverged. Name a snapshot, or "
                "train with a lower learning rate."
            )
        if len(numbers) == 1 or not side[0]._about:
            return numbers[0]
        return max(numbers, key=self._scores[team].__getitem__)

    @functools.cached_property
    def _mixtures(self) -> dict[str, Policy]:
        """The mixtures of the members and snapshots, as `popmarl league` gives them."""
        plan, sides = self.plan, []
        if not plan.league.competitive:
            raise UserError("Only a game between competing teams has a mixture. Name 'best'.")
        for team, members in self._lineup.items():
            room = max(MAX_PLAYERS - len(members), 0) if plan.learns(team) else 0
            sides.append([*filter(is_finite, members), *snapshots_of(self, team, room).values()])
        mains = None
        if has_mains(self):
            sides = [[x for x in side if role_of(self, x)] for side in sides]
            mains = [[role_of(self, x) == "main" for x in side] for side in sides]
            if not all(map(any, mains)):
                raise UserError("Every main member has diverged. Train with a lower learning rate.")
        found, weights = {}, Contest(plan.env, sides, plan.league.symmetric).mixture(mains=mains)
        for team, side, own in zip(self._lineup, sides, weights, strict=True):
            found[team] = side[0]
            if side[0]._about:
                mixture = mixed([(side[x], own[x]) for x in np.flatnonzero(own)])
                found[team] = replace(mixture, _about=mixture._about | {"steps": self.steps})
        return found

    @functools.cached_property
    def _rounds(self) -> int:
        return int(self._state.rounds)

    @functools.cached_property
    def _lineup(self) -> Lineup:
        lineup: Lineup = {}
        for team in self.plan.env.teams:
            player, about = self.plan.players[team.name], self._about(team.name)
            states = self._state.members[self.plan.population_of[team.name]].learner
            lineup[team.name] = [
                Policy(
                    team,
                    player,
                    policy_of(player, take(states, member)),
                    about and about | {"member": member, "steps": self.steps},
                    f"{team.name}/{member}" if about else str(self.plan.teams[team.name].init_from),
                    _spars=self.plan.learns(team.name) and not self.plan.ranked[member],
                )
                for member in range(self.plan.population)
            ]
        return lineup

    def _about(self, team: str) -> Table:
        """What it takes to rebuild the team's policies, and their game."""
        plan, learner = self.plan, dict(self.plan.learner_settings[team])
        if not isinstance(plan.players[team], Learner):
            return {}
        if learner["name"] in LEARNERS.built_in:  # it acts without one, which may be a user's code
            del learner["optimizer"]
        about = {"env": to_table(plan.env_setting), "learner": learner}
        if isinstance(player := plan.players[team], Mixture):
            about["mixture"] = player.size
        return about | ({} if (version := self._env_version) is None else {"env_version": version})

    @property
    def _env_version(self) -> object:
        """Of the rules that the members trained under."""
        return self.plan.env.version

    @functools.cached_property
    def _scores(self) -> dict[str, list[float]]:
        def scored(seating: Seating) -> dict[str, TeamScore]:
            found = scores.score(*seating, scores.EPISODES, _RANKING_SEED, cap=scores.RANKING_CAP)
            return found["teams"]

        plan, lineup = self.plan, self._lineup
        pool = plan.league.frozen_partners(self._state.league)
        teams = (
            scored(Seating(plan.env, lineup, None)) if plan.league.has_rivals or not pool else {}
        )
        if pool and plan.partners and plan.partner:
            name, seats = plan.partners.team, plan.partners.seats
            model = replace(lineup[name][0], _player=plan.partner)
            partners = [
                replace(model, params=take(pool.policies, x)) for x in np.flatnonzero(pool.filled)
            ]
            teams |= scored(beside(plan.env, name, seats, lineup[name], partners, lineup))
        means = {team: np.array(own["members"], float) for team, own in teams.items()}
        if plan.league.symmetric:  # a member has one score, over all of its seats
            means = dict.fromkeys(means, np.array(list(means.values())).mean(0))
        return {team: np.where(np.isnan(x), -math.inf, x).tolist() for team, x in means.items()}


def has_mixture(run: Members, team: str) -> bool:
    """Whether that is the team's result."""
    return run.plan.league.result_is_mixture and run.plan.learns(team)


def has_mains(run: Members) -> bool:
    """Whether its mixture is one of recent main players, tested by any exploiters."""
    plan, matchmaker = run.plan, run.plan.league.matchmaker
    if isinstance(plan.env, Solvable) or matchmaker.measures_table:
        return False
    return matchmaker.result == MIXTURE or not plan.ranked.all()


def role_of(run: Members, policy: Policy) -> Literal["main", "exploiter"] | None:
    """In such a mixture. An older snapshot of a main member has none."""
    if not run.plan.learns(policy.team.name):
        return "main"
    if not run.plan.ranked[policy._about["member"]]:
        return "exploiter"
    return "main" if policy._about["steps"] >= (1 - RECENT) * run.steps else None


def results_of(run: Members) -> dict[str, Policy]:
    """Each team's result."""
    return {team: run.policy(team) for team in run.plan.players}


def without_experience(members: Member, player: Player) -> Member:
    """Without the replay buffers, which together may not fit on one machine, and the games in
    progress, whose state may need JAX's 64-bit mode. No policy needs either."""
    named = by_name(members.learner).items()
    kept = [None if part_of(player, name) == "replay" else x for name, x in named]
    lean = jax.tree.unflatten(jax.tree.structure(members.learner), kept)
    return members._replace(games=None, learner=lean)


def lineup_of(run: Members) -> Lineup:
    """Every member of every team."""
    return run._lineup


def snapshots_of(run: Members, team: str, most: int | None = None) -> dict[str, Policy]:
    """The team's archive, oldest first; or at `most` so many, spread back from the newest."""
    league = run.plan.league
    archive = league.archive(run._state.league, league.names.index(team))
    model, snapshots = run._lineup[team][0], {}
    for slot, name in slot_names(archive, run.plan.round_steps).items():
        if "@" in name:
            member, steps = map(int, name.split("@"))
            about = model._about and model._about | {"member": member, "steps": steps}
            params = take(archive.policies, slot)
            snapshots[name] = Policy(model.team, model._player, params, about, f"{team}/{name}")
    names, count = list(snapshots), len(snapshots) if most is None else min(most, len(snapshots))
    places = sorted(np.linspace(len(names) - 1, 0, count).round().astype(int))
    return {names[place]: snapshots[names[place]] for place in places}


def best_of(runs: Sequence[Members], policies: Sequence[Policy], count: int) -> list[Policy]:
    """So many of these runs' policies, in their own order. Only members have scores to go by."""

    def rank(policy: Policy) -> tuple[bool, float]:
        team = policy.team.name
        owners = (run for run in runs if policy in run._lineup[team])
        earned = (run._scores[team][run._lineup[team].index(policy)] for run in owners)
        return is_finite(policy), next(earned, 0.0)

    best = sorted(policies, key=rank, reverse=True)[:count]
    return [policy for policy in policies if policy in best]


def weights_in(run: Members, policy: Policy) -> dict[str, Array] | None:
    """All that another run can take over from a member. Other policies have only themselves."""
    if policy not in (side := run._lineup[policy.team.name]):
        return None
    learner: Any = policy._player
    states = run._state.members[run.plan.population_of[policy.team.name]].learner
    return weights_of(learner, take(states, side.index(policy)))
