"""The round, all on the devices:

league draws opponents → every member plays → every member learns
        ↑                                            ↓
    snapshots   ←   results enter the payoff table
"""

import copy
import functools
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.batching import map_batches, take, tile, zeros_of
from popmarl.envs.protocol import Env
from popmarl.league.league import League, LeagueState, Snapshots
from popmarl.learners.protocol import Learner
from popmarl.training.acting import Seat
from popmarl.training.averages import Average
from popmarl.training.placement import BY_MEMBER, EVERYWHERE, Placement
from popmarl.training.population import Member, Population
from popmarl.training.rollout import Rollout

MAX_ROUNDS_PER_CALL = 256


class State(NamedTuple):
    members: dict[str, Member]  # by team, [member], spread over the devices
    league: LeagueState | None  # the same on every device
    rounds: Array


class Report(NamedTuple):
    """What happened in a round."""

    metrics: dict[str, dict[str, Average]]  # by team and name, [member]
    hyperparameters: dict[str, dict[str, Array]]  # by team, those that vary, [member]
    snapshots: Snapshots | None


_STATE_SPECS: Any = State(BY_MEMBER, EVERYWHERE, EVERYWHERE)  # type: ignore[arg-type]


def steps_per_update(learner: Learner) -> int:
    return learner.num_envs * learner.rollout_length


def steps_per_round(learners: Collection[Learner]) -> int:
    """The fewest steps in which every team makes a whole number of updates, and enough of them."""
    common = math.lcm(*map(steps_per_update, learners))
    least = max(steps_per_update(x) * getattr(x, "updates_per_round", 1) for x in learners)
    return -(-least // common) * common


class Rounds:
    """Training as pure functions of a `State`."""

    def __init__(
        self,
        env: Env,
        learners: Sequence[Learner],
        league: League | None,
        placement: Placement,
        horizon: int,
    ) -> None:
        self._league, self.placement = league, placement
        self.shardings = placement.shardings(_STATE_SPECS)
        self.populations: dict[str, Population] = {}
        for side, (team, learner) in enumerate(zip(env.teams, learners, strict=True)):
            # A member explores in its own games. As an opponent it plays as it would be evaluated.
            seat = Seat(team, learner, greedy=False)
            rival = Seat(env.teams[1 - side], learners[1 - side]) if league else None
            rollout = Rollout(env, seat, rival, league, learner.num_envs, learner.rollout_length)
            updates = steps_per_round(learners) // steps_per_update(learner)
            self.populations[team.name] = Population(side, learner, rollout, updates, horizon)

    def init(self, key: Array) -> State:
        """The state before the first round."""
        numbers = jnp.asarray(self.placement.members)
        state: State = self.placement.on_each_device(
            self._init_on_device, (BY_MEMBER, EVERYWHERE), _STATE_SPECS
        )((numbers, key))
        return state

    def round(self, state: State) -> tuple[State, Report]:
        """One round for every member of every team."""
        played: tuple[State, Report] = self.placement.on_each_device(
            self._round_on_device, _STATE_SPECS, (_STATE_SPECS, EVERYWHERE)
        )(state)
        return played

    def scan(self, state: State, count: Array) -> tuple[State, Report]:
        """`count` rounds, which fill the first entries of the report, [MAX_ROUNDS_PER_CALL].

        The count is an argument, so that calls of any length share one compiled program.
        """
        one_round = jax.jit(self.round)  # traced once, for its shapes and for the loop

        def step(index: Array, carry: tuple[State, Report]) -> tuple[State, Report]:
            state, report = one_round(carry[0])
            return state, jax.tree.map(lambda log, x: log.at[index].set(x), carry[1], report)

        reports = tile(zeros_of(one_round, state)[1], MAX_ROUNDS_PER_CALL)
        scanned: tuple[State, Report] = jax.lax.fori_loop(0, count, step, (state, reports))
        return scanned

    def lower_scan(self, state: State) -> jax.stages.Lowered:
        """`scan`, traced for states like this one. The compiled program uses up its state."""
        scan = jax.jit(
            self.scan,
            in_shardings=(self.shardings, None),
            donate_argnums=0,
            compiler_options=self.placement.compiler_options,
        )
        return scan.lower(state, jax.ShapeDtypeStruct((), jnp.int32))

    def _round_on_device(self, state: State) -> tuple[State, Report]:
        members, outcomes = {}, {}
        for name, population in self.populations.items():
            members[name], outcomes[name] = map_batches(
                functools.partial(population.take_round, standing=state.league, now=state.rounds),
                state.members[name],
                rows_each=population.rollout.num_envs * population.rollout.seat.team.size,
            )

        with jax.named_scope("league"):
            outcomes = self.placement.gather(outcomes)
            rounds, league, snapshots = state.rounds + 1, state.league, None
            if self._league and league:
                policies = [outcomes[name].policy for name in self.populations]
                results = [outcomes[name].results for name in self.populations]
                league, snapshots = self._league.close_round(league, policies, results, rounds)

        metrics = {name: outcome.metrics for name, outcome in outcomes.items()}
        hyperparameters = {name: outcome.hyperparameters for name, outcome in outcomes.items()}
        return State(members, league, rounds), Report(metrics, hyperparameters, snapshots)

    def _init_on_device(self, arguments: tuple[Array, Array]) -> State:
        numbers, key = arguments
        blanks = [population.blank_policy() for population in self.populations.values()]
        members, policies = {}, []
        for name, population in self.populations.items():
            rival_policy = blanks[::-1][population.side]
            members[name] = jax.vmap(population.init, (0, None, None))(numbers, key, rival_policy)
            policies.append(jax.vmap(population.learner.policy)(members[name].learner))
        league = self._league.init(self.placement.gather(policies)) if self._league else None
        return State(members, league, jnp.int32(0))

    def to_host(self, state: State) -> State:
        """A copy in NumPy arrays, with the real members only."""
        # A real copy: on a CPU, `device_get` may give a view of a buffer that is then donated.
        return self._unpadded(jax.tree.map(copy.deepcopy, jax.device_get(state)))

    def shapes_on_host(self) -> State:
        shapes: State = jax.eval_shape(lambda: self._unpadded(self.init(jax.random.key(0))))
        return shapes

    def _unpadded(self, state: State) -> State:
        return state._replace(members=take(state.members, slice(self.placement.population)))

    def to_devices(self, state: State) -> State:
        """The reverse of `to_host`, for this trainer's devices."""
        padded = state._replace(members=take(state.members, self.placement.members))
        placed: State = jax.device_put(padded, self.shardings)
        return placed
