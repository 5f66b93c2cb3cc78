"""The members and snapshots in a training state, as policies."""

import functools
import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from popmarl.config.plan import Plan
from popmarl.config.registry import LEARNERS
from popmarl.errors import UserError, unknown
from popmarl.evaluation import scores
from popmarl.evaluation.policy import Lineup, Policy
from popmarl.evaluation.results import MemberScore, TeamScore
from popmarl.evaluation.seating import Seating, beside
from popmarl.field_types import Table
from popmarl.learners.protocol import Learner, Player
from popmarl.learners.transfer import part_of, policy_of, weights_of
from popmarl.storage.player_names import slot_names
from popmarl.storage.rows import shortest_float
from popmarl.training.matching import Tables
from popmarl.training.population import Member
from popmarl.training.round import State, archive_of
from popmarl.trees import by_name, take

_RANKING_SEED = 2**32 - 1  # not a seed that anyone would evaluate the winner on
_RANKING_CAP = 10_000  # steps; a policy that idles in safety must not hold up every use of "best"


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

        The score is its mean return in fresh games, against all of the other teams' members, and
        beside any frozen partners. Each is cut off after 10,000 steps.
        A member that has diverged scores −∞.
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

    def policy(self, team: str | None = None, member: int | str = "best") -> Policy:
        """One member's policy, or a snapshot by its name. A game of one team needs no `team`."""
        lineup = self._lineup
        if team is None and len(lineup) > 1:
            raise UserError(f"This run has several teams. Name one: {' or '.join(lineup)}.")
        team = next(iter(lineup)) if team is None else team
        if team not in lineup:
            raise unknown("team", team, lineup)
        if "@" not in str(member):
            return lineup[team][self._number(team, member)]
        if not (snapshots := snapshots_of(self, team)):
            raise UserError("This run has no snapshots. Give 'best' or a member's number.")
        if member not in snapshots:
            raise unknown("snapshot", member, snapshots)
        return snapshots[str(member)]

    def _number(self, team: str, member: int | str) -> int:
        if member == "best":
            ranked = self._scores[team]
            member = ranked.index(max(ranked))
        if str(member) not in map(str, range(self.plan.population)):
            raise UserError(
                f"The {team} have no member {member!r}. "
                f"Give 'best' or a number from 0 to {self.plan.population - 1}."
            )
        return int(member)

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
        about = {"env": plan.settings["env"], "learner": learner}
        return about | ({} if plan.env.version is None else {"env_version": plan.env.version})

    @functools.cached_property
    def _scores(self) -> dict[str, list[float]]:
        def scored(seating: Seating) -> dict[str, TeamScore]:
            return scores.score(*seating, scores.EPISODES, _RANKING_SEED, None, _RANKING_CAP)[
                "teams"
            ]

        plan, lineup, pool = self.plan, self._lineup, self._state.pool
        teams = scored(Seating(plan.env, lineup, None)) if plan.league or not pool else {}
        if pool and plan.partners and plan.partner:
            name, seats = plan.partners.team, plan.partners.seats
            model = replace(lineup[name][0], _player=plan.partner)
            partners = [
                replace(model, params=take(pool.policies, x)) for x in np.flatnonzero(pool.filled)
            ]
            teams |= scored(beside(plan.env, name, seats, lineup[name], partners, lineup))
        return {
            team: [-math.inf if mean is None else mean for mean in own["members"]]
            for team, own in teams.items()
        }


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
    side = list(run._lineup).index(run.plan.population_of[team])
    archive, model = archive_of(run._state, side), run._lineup[team][0]
    snapshots = {}
    for slot, name in slot_names(archive, run.plan.round_steps).items():
        if "@" in name:
            member, steps = map(int, name.split("@"))
            about = model._about and model._about | {"member": member, "steps": steps}
            snapshots[name] = replace(model, params=take(archive.policies, slot), _about=about)
    names, count = list(snapshots), len(snapshots) if most is None else min(most, len(snapshots))
    places = sorted(np.linspace(len(names) - 1, 0, count).round().astype(int))
    return {names[place]: snapshots[names[place]] for place in places}


def earnings_of(run: Members, team: str) -> Tables:
    """The members' tables of returns: [member]."""
    return run._state.members[team].earnings


def weights_in(run: Members, team: str, member: int | str) -> dict[str, Array]:
    """All that another run can take over from a member."""
    learner: Any = run.plan.players[team]
    states = run._state.members[run.plan.population_of[team]].learner
    return weights_of(learner, take(states, run._number(team, member)))
