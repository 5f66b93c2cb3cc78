"""One team's members, and what each does in a round."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.batching import zeros_of
from popmarl.experience import Clock, Tree
from popmarl.hyperparameters import deal, varying
from popmarl.league.league import LeagueState
from popmarl.league.payoff import Payoff
from popmarl.learners.protocol import Learner
from popmarl.training import opponents
from popmarl.training.averages import Average, average, merge
from popmarl.training.rollout import Games, Rollout


class Member(NamedTuple):
    number: Array
    key: Array  # raw key data, which any checkpoint can hold
    hyperparameters: dict[str, Array]
    learner: Tree
    matchmaker: Tree
    games: Games


class Outcome(NamedTuple):
    """All of a member's round that other devices need to know."""

    policy: Tree
    results: Payoff | None  # [rival slot]
    metrics: dict[str, Average]
    hyperparameters: dict[str, Array]  # those that differ between members


@dataclass(frozen=True)
class Population:
    """The members on one side. Each method is written for one of them."""

    side: int
    learner: Learner
    rollout: Rollout
    updates: int  # in a round
    horizon: int  # the steps over which schedules run

    def blank_policy(self) -> Tree:
        team = self.rollout.seat.team
        return zeros_of(lambda: self.learner.policy(self.learner.init(team, jax.random.key(0))))

    def init(self, number: Array, root_key: Array, rival_policy: Tree) -> Member:
        # A member's random stream depends on neither the population's size nor its device.
        key = jax.random.fold_in(jax.random.fold_in(root_key, self.side), number)
        own_key, hyper_key, learner_key = jax.random.split(key, 3)
        state, league = self.learner.init(self.rollout.seat.team, learner_key), self.rollout.league
        return Member(
            number=number,
            key=jax.random.key_data(own_key),
            hyperparameters=deal(self.learner.hyperparameters, number, hyper_key),
            learner=state,
            matchmaker=league.matchmaker.init(league.slots) if league else (),
            games=self.rollout.init(self.learner.policy(state), rival_policy),
        )

    def take_round(
        self, member: Member, standing: LeagueState | None, now: Array
    ) -> tuple[Member, Outcome]:
        """Draw opponents, then play and learn."""
        key = jax.random.fold_in(jax.random.wrap_key_data(member.key), now)
        draw_key, play_key = jax.random.split(key)
        member = self._draw_opponents(member, standing, now, draw_key)

        keys = jax.random.split(play_key, self.updates)
        member, tallies = jax.lax.scan(self._play_and_learn, member, (self._clocks(now), keys))
        results, metrics = jax.tree.map(lambda x: x.sum(0), tallies)

        league, facing = self.rollout.league, member.games.opponents
        if league and standing and facing:
            results = league.credit(standing, self.side, facing.both, results)
        hyper = {n: member.hyperparameters[n] for n in varying(self.learner.hyperparameters)}
        return member, Outcome(self.learner.policy(member.learner), results, metrics, hyper)

    def _clocks(self, now: Array) -> Clock:
        """The time at each of a round's updates."""
        updates = now.astype(jnp.float32) * self.updates + jnp.arange(1.0, self.updates + 1)
        steps = updates * float(self.rollout.num_envs * self.rollout.length)
        return Clock(steps, jnp.minimum(steps / float(self.horizon), 1.0))

    @jax.named_scope("league")
    def _draw_opponents(
        self, member: Member, standing: LeagueState | None, now: Array, key: Array
    ) -> Member:
        league, games = self.rollout.league, member.games
        if not (league and standing and games.opponents):
            return member
        drawn, matchmaker = league.draw(
            standing, self.side, member.number, member.matchmaker, now, key
        )
        facing = opponents.replace(games.opponents, drawn, in_progress=~games.over)
        return member._replace(matchmaker=matchmaker, games=games._replace(opponents=facing))

    def _play_and_learn(self, member: Member, turn: tuple[Clock, Array]) -> tuple[Member, Tree]:
        clock, key = turn
        play_key, learn_key = jax.random.split(key)
        policy = self.learner.policy(member.learner)
        games, trajectory, tally = self.rollout.play(member.games, policy, play_key)
        with jax.named_scope("learning"):
            state, diagnostics = self.learner.update(
                self.rollout.seat.team,
                member.learner,
                trajectory,
                member.hyperparameters,
                clock,
                learn_key,
            )
        diagnosed = {name: average(x, ~jnp.isnan(x)) for name, x in diagnostics.items()}
        metrics = merge(tally.episodes, tally.statistics, diagnosed)
        return member._replace(learner=state, games=games), (tally.results, metrics)
