"""One team's members, and what each does in a round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from popmarl import data_parallel, loops
from popmarl.batching import map_batches, one_by_one
from popmarl.curricula import buffer
from popmarl.envs.random_side import FixedSide, swap_teams
from popmarl.errors import UserError
from popmarl.experience import Clock, PyTree, Trajectory
from popmarl.hyperparameters import deal, varying
from popmarl.joint_actions import joint_trajectory
from popmarl.league.archive import Archive
from popmarl.league.payoff import Payoff
from popmarl.league.pbt import Pbt
from popmarl.learners.passes import TimingHints, with_timing_hints
from popmarl.learners.protocol import VALUE_ERRORS, Learner, Player, is_data_parallel, team_for
from popmarl.learners.transfer import policy_of, transferable, with_transferred, with_weights
from popmarl.spaces import MultiDiscrete, Team
from popmarl.training import diversity
from popmarl.training.averages import Average, average, merge
from popmarl.training.matching import Archives, Matching, Tables
from popmarl.training.rollout import Rollout, RolloutNoise
from popmarl.trees import all_finite, bytes_of, select, take, zeros_of
from popmarl.x64 import in_32_bits

_STEPS_AT_ONCE = 8
_LEVELS_STREAM = 1 << 29  # of random numbers, apart from those that draw opponents
LEAGUE_STREAM = 2  # of random numbers. The sides have the others.


class Member(NamedTuple):
    number: Array
    key: Array  # raw key data, which any checkpoint can hold
    hyperparameters: dict[str, Array]
    learner: PyTree
    matchmaker: tuple[PyTree, ...] = ()  # its state, by rival
    games: Any = None  # its `RolloutState`; a frozen member has none of its own
    first: PyTree = None  # the transferable state that it started with, if the league may reset it
    earnings: Tables = ()
    curriculum: Any = None  # its `Buffer` of levels


class MemberResult(NamedTuple):
    """All of a member's round that other devices need to know."""

    policy: PyTree
    results: Payoff | None  # [rival × slot]
    metrics: dict[str, Average]
    hyperparameters: dict[str, Array]  # those that differ between members
    finite: Array  # bool: its policy has not diverged
    diverged: Array  # bool: it did in this round
    replayed: tuple[Array, Array] | None = None  # from `buffer.most_replayed`


InitialWeights: TypeAlias = Mapping[str, np.ndarray]
"""Weights to start from, by name: [member]."""


@dataclass(frozen=True)
class _Side:
    side: int
    team: Team
    learner: Player  # on a frozen side, this may also be `random` or `scripted`
    initial_weights: InitialWeights

    def policies(self, members: Member) -> PyTree:
        return jax.vmap(lambda member: policy_of(self.learner, member.learner))(members)

    def blank_policy(self) -> PyTree:
        return zeros_of(
            lambda: policy_of(self.learner, self._start(jnp.int32(0), jax.random.key(0)))
        )

    @in_32_bits
    def _start(self, number: Array, key: Array) -> PyTree:
        if not isinstance(learner := self.learner, Learner):
            return ()
        team = team_for(learner, self.team)
        state = one_by_one(lambda key: learner.init(team, key), key)  # orthogonal weights
        weights = {name: jnp.asarray(x)[number] for name, x in self.initial_weights.items()}
        return with_weights(state, weights) if weights else state

    def _keys(self, root_key: Array, number: Array) -> Array:
        """A member's random stream depends on neither the population's size nor its device."""
        stream = self.side + (self.side >= LEAGUE_STREAM)
        return jax.random.split(jax.random.fold_in(jax.random.fold_in(root_key, stream), number), 3)


@dataclass(frozen=True)
class Frozen(_Side):
    """The members on a side that doesn't learn. They play only as opponents."""

    slots: int  # of all its rivals

    def init(self, number: Array, root_key: Array, other_policies: Sequence[PyTree]) -> Member:
        own_key, _, learner_key = self._keys(root_key, number)
        state = transferable(self.learner, self._start(number, learner_key))
        return Member(number, jax.random.key_data(own_key), {}, state)

    def run_round(
        self, members: Member, archives: Archives, now: Array
    ) -> tuple[Member, MemberResult]:
        no_games = Payoff(*jnp.zeros((2, len(members.number), self.slots), jnp.float32))
        finite = jnp.ones(len(members.number), bool)
        return members, MemberResult(self.policies(members), no_games, {}, {}, finite, ~finite)


@dataclass(frozen=True)
class Population(_Side):
    """The members on a side that learns."""

    learner: Learner
    rollout: Rollout
    updates: int  # in a round
    horizon: int  # the steps over which schedules run
    shaping_steps: int  # over which the weight of the game's extra rewards falls from 1 to 0
    pbt: Pbt | None
    matching: Matching
    diversity: tuple[float, int] | None  # the bonus's weight, and the size of the population

    @property
    def batching_costs(self) -> tuple[int, int]:
        """What decides how many members a device takes at once.

        The first is a typical number of rows in a member's matrix products: more than in acting,
        and fewer than in learning. The second is the bytes of the views in one update.
        """
        rollout = self.rollout
        agents = rollout.num_envs // data_parallel.devices() * self.team.size
        steps = rollout.length - rollout.idle_steps(self.team.name)
        seen = bytes_of(jax.eval_shape(self.team.blank_observation))
        return agents * min(rollout.length, _STEPS_AT_ONCE), agents * steps * seen

    @in_32_bits
    def key_and_hyperparameters(
        self, number: Array, root_key: Array
    ) -> tuple[Array, dict[str, Array]]:
        """A member's key data, and its first hyperparameters."""
        own_key, hyper_key, _ = self._keys(root_key, number)
        return jax.random.key_data(own_key), deal(self.learner.hyperparameters, number, hyper_key)

    def init(self, number: Array, root_key: Array, other_policies: Sequence[PyTree]) -> Member:
        key, hyperparameters = self.key_and_hyperparameters(number, root_key)
        state = self._start(number, self._keys(root_key, number)[2])
        league, curriculum = self.rollout.league, self.rollout.curriculum
        matchmaker, earnings = self.matching.init()
        return Member(
            number=number,
            key=key,
            hyperparameters=hyperparameters,
            learner=state,
            matchmaker=matchmaker,
            games=self.rollout.init(policy_of(self.learner, state), other_policies),
            first=transferable(self.learner, state) if league and league.resets_members else None,
            earnings=earnings,
            curriculum=curriculum and in_32_bits(buffer.empty)(curriculum, self.rollout.num_envs),
        )

    def run_round(
        self, members: Member, archives: Archives, now: Array
    ) -> tuple[Member, MemberResult]:
        """A round for each of a device's members: draw opponents, then play and learn."""
        before, ready, keys = self._begin(members, archives, now)
        trained = map_batches(
            lambda one: self._train(one[0], one[1], now, archives.own),
            (ready, keys),
            *self.batching_costs,
        )
        return self._end(before, *trained, archives)

    def run_round_with_twin(
        self,
        twin: "Population",
        members: Sequence[Member],
        archives: Sequence[Archives],
        now: Array,
    ) -> list[tuple[Member, MemberResult]]:
        """`run_round` for this side and for the second, which differs only in its team's name.

        Both go through this side's program. That halves what is compiled, and a GPU's kernels.
        """
        before, ready, keys = zip(
            *(
                side._begin(own, shared, now)
                for side, own, shared in zip((self, twin), members, archives, strict=True)
            ),
            strict=True,
        )
        sides = ((ready[0], keys[0]), (_exchanged(ready[1]), keys[1]))
        everyone, count = jax.tree.map(lambda *x: jnp.concatenate(x), *sides), len(keys[0])

        def train(one: tuple[Member, Array, Array]) -> tuple[Member, PyTree]:
            member, key, is_second = one
            rollout = replace(self.rollout, env=FixedSide(self.rollout.env, is_second))
            return replace(self, rollout=rollout)._train(member, key, now, None)

        trained = map_batches(
            train, (*everyone, jnp.arange(2 * count) >= count), *self.batching_costs
        )
        first, (second, totals) = take(trained, slice(count)), take(trained, slice(count, None))
        return [
            self._end(before[0], *first, archives[0]),
            twin._end(before[1], _exchanged(second), totals, archives[1]),
        ]

    def _begin(
        self, members: Member, archives: Archives, now: Array
    ) -> tuple[Member, Member, Array]:
        """The members with new opponents, the part of them that training needs, and their keys."""

        def begin(member: Member) -> tuple[Member, Member, Array]:
            key = jax.random.fold_in(jax.random.wrap_key_data(member.key), now)
            draw_key, play_key = jax.random.split(key)
            own = (member.number, member.matchmaker, member.earnings, member.games)
            matchmaker, games = self.matching.draw(archives, *own, now, draw_key)
            if curriculum := self.rollout.curriculum:
                deal_key = jax.random.fold_in(draw_key, _LEVELS_STREAM)
                dealt = in_32_bits(buffer.deal)(curriculum, member.curriculum, deal_key)
                games = games._replace(dealt=data_parallel.own(dealt))
            member = member._replace(matchmaker=matchmaker, games=games)
            ready = member._replace(games=self.rollout.without_unused(member.games), first=None)
            return member, ready, play_key

        return jax.vmap(begin)(members)

    def _train(
        self, member: Member, key: Array, now: Array, archive: Archive | None
    ) -> tuple[Member, PyTree]:
        """The member after a round's updates, and the sums of its results and metrics."""

        def with_parts(parts: PyTree) -> Member:
            learner, playing, seen, held = parts
            games = member.games.with_playing(playing)._replace(observations=seen, held=held)
            return member._replace(learner=learner, games=games)

        def parts_of(member: Member) -> PyTree:
            """All that an update changes."""
            games = member.games
            return member.learner, games.playing, games.observations, games.held

        def update(parts: PyTree, turn: tuple[Clock, RolloutNoise, Array]) -> PyTree:
            after, totals = self._play_and_learn(with_parts(parts), *turn, archive)
            return parts_of(after), totals

        play_keys, learn_keys = jax.vmap(jax.random.split)(jax.random.split(key, self.updates)).T
        noise = jax.vmap(lambda key: self.rollout.sample_noise(member.games, key))(play_keys)
        turns = (self._clocks(now), noise, learn_keys)
        parts, (totals, played) = loops.scan(update, parts_of(member), turns)
        member = with_parts(parts)
        if data_parallel.devices() > 1 and not is_data_parallel(self.learner):
            # A GPU may round the same update differently each time, and the copies must not drift.
            first = data_parallel.from_first(transferable(self.learner, member.learner))
            member = member._replace(learner=with_transferred(self.learner, member.learner, first))
        if curriculum := self.rollout.curriculum:
            played = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), played)
            played = data_parallel.all_games(data_parallel.after(member.learner, played))
            levels = in_32_bits(buffer.update)(curriculum, member.curriculum, played)
            member = member._replace(curriculum=levels)
        totals = jax.tree.map(lambda x: x.sum(0), totals)
        totals = data_parallel.after((member.learner, member.curriculum), totals)
        return member, data_parallel.psum(totals)

    def _end(
        self, before: Member, trained: Member, totals: PyTree, archives: Archives
    ) -> tuple[Member, MemberResult]:
        def end(before: Member, trained: Member, totals: PyTree) -> tuple[Member, MemberResult]:
            games, (*found, metrics) = self.rollout.with_unused(trained.games, before.games), totals
            results, earnings = self.matching.record(archives, before.earnings, games, *found)
            perturbed = self.pbt.bounds if self.pbt else ()
            differing = [*varying(self.learner.hyperparameters), *perturbed]
            hyper = {name: before.hyperparameters[name] for name in differing}
            policy = policy_of(self.learner, trained.learner)
            finite, was_finite = all_finite(policy), all_finite(self.learner.policy(before.learner))
            metrics = select(finite, metrics, jax.tree.map(jnp.zeros_like, metrics))
            diverged, levels = was_finite & ~finite, trained.curriculum
            replayed = levels and buffer.most_replayed(levels)
            after = before._replace(
                learner=trained.learner, games=games, earnings=earnings, curriculum=levels
            )
            return after, MemberResult(policy, results, metrics, hyper, finite, diverged, replayed)

        return jax.vmap(end)(before, trained, totals)

    @in_32_bits
    def _clocks(self, now: Array) -> Clock:
        """The time at each of a round's updates."""
        updates = now.astype(jnp.float32) * self.updates + jnp.arange(1.0, self.updates + 1)
        each = float(self.rollout.num_envs * self.rollout.length)
        return Clock(updates * each, jnp.minimum((updates - 1) * each / float(self.horizon), 1.0))

    def _play_and_learn(
        self,
        member: Member,
        clock: Clock,
        noise: RolloutNoise,
        learn_key: Array,
        archive: Archive | None,
    ) -> tuple[Member, PyTree]:
        policy = policy_of(self.learner, member.learner)
        weight = jnp.maximum(1 - clock.steps / float(max(self.shaping_steps, 1)), 0)
        games, trajectory, stats = self.rollout.play(member.games, policy, noise, weight)
        idle, turns = self.rollout.idle_steps(self.team.name), self.rollout.timing.takes_turns
        known = TimingHints(idle, self.rollout.max_truncations, turns)
        bonus, curriculum, played = {}, self.rollout.curriculum, stats.played
        with jax.named_scope("learning"), with_timing_hints(known):
            if self.diversity and archive:
                alpha, count = self.diversity
                surprisal = diversity.surprisal(self.learner, self.team, archive, count, trajectory)
                trajectory = trajectory._replace(reward=trajectory.reward + alpha * surprisal)
                bonus = {"population_entropy": average(surprisal, trajectory.valid)}
            state, diagnostics = self._update(member, trajectory, clock, learn_key)
        errors = diagnostics.pop(VALUE_ERRORS, None)
        if played and curriculum and curriculum.needs_value_errors:
            played = played._replace(errors=self._by_game(errors, trajectory.valid))
        diagnosed = {name: average(x, ~jnp.isnan(x)) for name, x in diagnostics.items()}
        metrics = merge(stats.episodes, stats.statistics, bonus, diagnosed)
        totals = (stats.results, stats.returns, metrics)
        return member._replace(learner=state, games=games), (totals, played)

    def _by_game(self, errors: Array | None, valid: Array) -> Array:
        """The sum of a step's value errors over the agents, and their number: [time, env, 2]."""
        if errors is None:
            raise UserError(
                f"This curriculum needs value errors, which the learner of {self.team.name!r} "
                "doesn't give. Set curriculum=learnability, or choose ppo or pqn."
            )
        errors = errors if is_data_parallel(self.learner) else data_parallel.own(errors, 1)
        errors = jnp.pad(errors, ((len(valid) - len(errors), 0), (0, 0), (0, 0)))  # an idle start
        sums = jnp.abs(errors).sum(-1, where=valid), valid.sum(-1)
        return jnp.stack(sums, -1, dtype=jnp.float32)

    @in_32_bits
    def _update(
        self, member: Member, trajectory: Trajectory, clock: Clock, key: Array
    ) -> tuple[PyTree, dict[str, Array]]:
        """A learner that knows nothing of devices makes the whole update on each of them."""
        devices, hyper = data_parallel.devices(), member.hyperparameters
        if not is_data_parallel(self.learner):
            devices, trajectory = 1, data_parallel.all_games(trajectory)
        if (team := team_for(self.learner, self.team)) != self.team:
            assert isinstance(self.team.actions, MultiDiscrete)
            trajectory = joint_trajectory(self.team.actions, trajectory)
        with data_parallel.split_over(devices):
            state, found = self.learner.update(team, member.learner, trajectory, hyper, clock, key)
        return state, dict(found)


def _exchanged(members: Member) -> Member:
    """The members, with each team's observations under the other's name."""
    seen = members.games.observations
    return members._replace(games=members.games._replace(observations=seen and swap_teams(seen)))
