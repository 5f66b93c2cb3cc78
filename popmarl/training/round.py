"""The round, all on the devices:

league draws opponents → every member plays → every member learns
        ↑                                            ↓
  snapshots, PBT   ←   results enter the payoff table
"""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl import data_parallel
from popmarl.batching import is_large
from popmarl.experience import PyTree
from popmarl.league.archive import Archive
from popmarl.league.league import LeagueState, Snapshots
from popmarl.league.pairings import Standings
from popmarl.league.partners import frozen_pool
from popmarl.league.solo import SoloArchive
from popmarl.learners.protocol import Learner
from popmarl.training import shares
from popmarl.training.averages import Average, average, merge
from popmarl.training.league_evaluation import LeagueEvaluation
from popmarl.training.matching import Archives
from popmarl.training.pbt_step import PbtCopies, PbtStep
from popmarl.training.population import LEAGUE_STREAM, Frozen, Member, MemberResult, Population
from popmarl.training.sharding import BY_MEMBER, REPLICATED, Sharding
from popmarl.trees import bytes_of, take
from popmarl.x64 import in_32_bits

_BOUND_BY_BYTES = 32_000_000  # of the observations in a step, over a team's members on a device


class State(NamedTuple):
    members: dict[str, Member]  # by team, [member], spread over the devices
    league: LeagueState | None  # this and the rest are the same on every device
    rounds: Array
    key: Array  # raw key data
    returns: Average | None  # [member] since PBT's last selection, in a game for one team
    archive: Archive | None = None  # in a game for one team
    pool: Archive | None = None  # of frozen partners


class RoundMetrics(NamedTuple):
    """What happened in a round."""

    metrics: dict[str, dict[str, Average]]  # by team and name, [member]
    hyperparameters: dict[str, dict[str, Array]]  # by team, those that vary, [member]
    snapshots: Snapshots | None
    standings: Standings | None
    copies: dict[str, PbtCopies]  # by team, under PBT
    diverged: dict[str, Array]  # by team, [member] bool: its policy has just stopped being finite
    finite: dict[str, Array] | None = None  # by team, [member] bool: its policy was, before PBT
    replayed: dict[str, tuple[Array, Array]] | None = None  # by team, [member], under a curriculum


_STATE_SPECS: Any = State(BY_MEMBER, *[REPLICATED] * 6)  # type: ignore[arg-type]


def steps_per_update(learner: Learner) -> int:
    return learner.num_envs * learner.rollout_length


def steps_per_round(learners: Collection[Learner]) -> int:
    """The fewest steps in which every team makes a whole number of updates, and enough of them."""
    common = math.lcm(*map(steps_per_update, learners))
    least = max(steps_per_update(x) * x.updates_per_round for x in learners)
    return -(-least // common) * common


class Rounds:
    """One seed's training, as pure functions of a `State`."""

    def __init__(
        self,
        populations: Mapping[str, Population | Frozen],
        evaluator: LeagueEvaluation | None,
        sharding: Sharding,
        twins: bool = False,
        solo: SoloArchive | None = None,
        pool: Callable[[], PyTree] | None = None,
    ) -> None:
        """`populations` are by team, in the order of the sides. One team has `solo` for a league.

        `twins` are two that learn, and differ only in their teams' names. `pool` gives the
        policies of frozen partners, [partner].
        """
        self._twins, self._solo, self._pool = twins, solo, pool
        self.populations, self.evaluator, self.sharding = populations, evaluator, sharding
        self._pbt_step = PbtStep(populations, evaluator.league if evaluator else None, sharding)

    def init(self, key: Array) -> State:
        """The state before the first round."""
        numbers = jnp.asarray(self.sharding.members, jnp.int32)
        state: State = self.sharding.on_each_device(
            self.init_on_device, (BY_MEMBER, REPLICATED), _STATE_SPECS
        )((numbers, key))
        return state

    def round(self, state: State) -> tuple[State, RoundMetrics]:
        """One round for every member of every team."""
        played: tuple[State, RoundMetrics] = self.sharding.on_each_device(
            self.round_on_device, _STATE_SPECS, (_STATE_SPECS, REPLICATED)
        )(state)
        return played

    def round_on_device(self, state: State) -> tuple[State, RoundMetrics]:
        with data_parallel.split_over(self.sharding.devices_per_member):
            members, member_results = (
                dict(zip(self.populations, x, strict=True))
                for x in zip(*self._play_and_learn(state), strict=True)
            )
            member_results = data_parallel.after(member_results, member_results)

        with jax.named_scope("league"), jax.enable_x64(False):
            own, member_results = member_results, self.sharding.gather(member_results)
            now = self.sharding.after(member_results, state.rounds + 1)
            keys = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(state.key), now), 3)
            league, archive, snapshots, standings = state.league, state.archive, None, None
            if self._solo and archive:
                (name,) = self.populations
                on_turn = self.sharding.pick(own[name].policy, self._solo.whose_turn(now))
                now = self.sharding.after(on_turn, now)
                archive, snapshots = self._solo.close_round(
                    archive, member_results[name].policy, on_turn, now
                )
            if self.evaluator and league:
                policies = [member_results[name].policy for name in self.populations]
                results = [member_results[name].results for name in self.populations]
                league, snapshots = self.evaluator.league.close_round(
                    league, policies, results, now, keys[0]
                )
                league, standings = self.evaluator.play(league, now, keys[1])
            scores, returns = self._pbt_step.scores(standings, state.returns, member_results, now)
            members, league, copies = self._pbt_step.copy_and_reset(
                members, league, snapshots, scores, now, keys[2]
            )

        diverged = {name: result.diverged for name, result in member_results.items()}
        finite = {name: result.finite for name, result in member_results.items()}
        measured = self._measurements(member_results, standings)
        replayed = {name: x.replayed for name, x in member_results.items() if x.replayed}
        found = RoundMetrics(*measured, snapshots, standings, copies, diverged, finite, replayed)
        return State(members, league, now, state.key, returns, archive, state.pool), found

    def _play_and_learn(self, state: State) -> list[tuple[Member, MemberResult]]:
        """By team. Where a member's devices exchange gradients, one team follows the other."""
        sides, now = list(self._pbt_step.learning.values()), state.rounds
        if self.trains_together(state):
            both = [state.members[name] for name in self.populations]
            archives = [_archives(state, side.side) for side in sides]
            return sides[0].run_round_with_twin(sides[1], both, archives, now)
        played: list[tuple[Member, MemberResult]] = []
        for name, population in self.populations.items():
            members, earlier = state.members[name], [result for _, result in played]
            if earlier and members.games:
                now, over = data_parallel.after(earlier, (now, members.games.over))
                members = members._replace(games=members.games._replace(over=over))
            played.append(population.run_round(members, _archives(state, population.side), now))
        return played

    @in_32_bits
    def _measurements(
        self, member_results: Mapping[str, MemberResult], standings: Standings | None
    ) -> tuple[dict[str, dict[str, Average]], dict[str, dict[str, Array]]]:
        """The metrics and the hyperparameters of the teams that learn."""
        metrics, hyperparameters = {}, {}
        for name, population in self._pbt_step.learning.items():
            result = member_results[name]
            metrics[name], hyperparameters[name] = result.metrics, result.hyperparameters
            if standings:
                earned = jax.vmap(average, (0, None))(
                    standings.against_random[population.side], standings.held
                )
                metrics[name] = merge(metrics[name], {"return_against_random": earned})
        return metrics, hyperparameters

    def trains_together(self, state: State) -> bool:
        """Whether both teams go through one program.

        Batching both copies their learners' states, and neither can then skip its own idle steps.
        That is slower on a GPU that is limited by memory bandwidth, and not by kernel launches.
        """
        sides = list(state.members.values())
        if not self._twins or is_large([side.learner for side in sides]):
            return False
        idle = any(x.rollout.idle_steps(name) for name, x in self._pbt_step.learning.items())
        step = bytes_of(sides[0].games.observations) // len(sides[0].number)
        machine = self.sharding.machine
        return not (idle and machine.for_gpu and step * machine.members > _BOUND_BY_BYTES)

    def init_on_device(self, arguments: tuple[Array, Array]) -> State:
        numbers, key = arguments
        blanks = [population.blank_policy() for population in self.populations.values()]
        members, policies, pool = {}, [], None
        for name, population in self.populations.items():
            rivals = self.evaluator.league.rivals if self.evaluator else ()
            others = [blanks[(population.side + 1 + x) % len(blanks)] for x in rivals]
            if isinstance(population, Population) and (partners := population.matching.partners):
                pool = frozen_pool(self._pool(), partners.slots) if self._pool else None
                others.append(take(pool.policies, 0) if pool else blanks[population.side])
            whole = jax.vmap(population.init, (0, None, None))(numbers, key, others)
            with data_parallel.split_over(self.sharding.devices_per_member):
                members[name] = shares.own_share(population.learner, whole)
            policies.append(population.policies(members[name]))
        with jax.enable_x64(False):
            league = (
                self.evaluator.league.init(self.sharding.gather(policies))
                if self.evaluator
                else None
            )
            archive = self._solo.init(self.sharding.gather(policies[0])) if self._solo else None
            returns = self._pbt_step.empty_returns()
        own_key = jax.random.key_data(jax.random.fold_in(key, LEAGUE_STREAM))
        return State(members, league, jnp.int32(0), own_key, returns, archive, pool)


def archive_of(state: State, side: int) -> Archive:
    archive = state.league.archives[side] if state.league else state.archive
    assert archive
    return archive


def _archives(state: State, side: int) -> Archives:
    return Archives(state.league, archive_of(state, side), state.pool)
