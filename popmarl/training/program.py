"""What is compiled for a run: its start, and a loop over rounds, for any number of seeds at once.

Its arrays have a first axis [lane], with a lane for each seed. Only `State.rounds` has none: the
seeds keep in step, so work that is due now and then is due for all of them or for none.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.arrays import data_parallel
from popmarl.arrays.batching import (
    CPU_ROWS,
    anywhere,
    if_any,
    items_at_once,
    map_batches,
    map_in_turns,
)
from popmarl.arrays.trees import tile, zeros_of
from popmarl.learners.protocol import uses_model
from popmarl.learners.transfer import transferable
from popmarl.training.averages import Average
from popmarl.training.compiler import search_options
from popmarl.training.roster import Member
from popmarl.training.round import RoundMetrics, Rounds, State
from popmarl.training.sharding import BY_MEMBER, BY_SEED, BY_SEED_AND_MEMBER, REPLICATED

MAX_ROUNDS_PER_CALL = 256

_SPECS: Any = State(BY_SEED_AND_MEMBER, BY_SEED, REPLICATED, BY_SEED, BY_SEED)  # type: ignore[arg-type]


class Program:
    def __init__(self, rounds: Rounds) -> None:
        self.rounds, self.sharding = rounds, rounds.sharding
        self.shardings: State = self.sharding.shardings(_SPECS)
        self._options = self.sharding.compiler_options
        if any(uses_model(x.learner) for x in rounds.populations):
            self._options = self._options | search_options(self.sharding.machine.is_cpu)

    def init(self, seeds: Array) -> State:
        """The state before the first round, from a seed for each lane."""

        def on_device(arguments: tuple[Array, Array]) -> State:
            numbers, seeds = arguments
            states = map_batches(
                lambda seed: self.rounds.init_on_device((numbers, jax.random.key(seed))), seeds, 1
            )
            return states._replace(rounds=jnp.int32(0))

        start = self.sharding.on_each_device(on_device, (BY_MEMBER, BY_SEED), _SPECS)
        state: State = start((self.sharding.members, seeds))
        return state

    def scan(self, state: State, count: Array, live: Array) -> tuple[State, RoundMetrics]:
        """`count` rounds, whose metrics fill the first entries of [lane, MAX_ROUNDS_PER_CALL].

        The count is an argument, so that calls of any length share one compiled program. Lanes
        that are not `live` may be skipped, and what they hold afterwards means nothing.
        """
        scanned: tuple[State, RoundMetrics] = self.sharding.on_each_device(
            self._scan_on_device, (_SPECS, REPLICATED, BY_SEED), (_SPECS, BY_SEED)
        )((state, count, live))
        return scanned

    def _scan_on_device(self, arguments: tuple[State, Array, Array]) -> tuple[State, RoundMetrics]:
        states, count, live = arguments
        uncounted: Any = None

        def play(lane: tuple[State, Array]) -> tuple[State, RoundMetrics]:
            state, is_live = lane[0]._replace(rounds=states.rounds), anywhere(lane[1])
            state, found = self._play(state, jnp.where(is_live, count, 0))
            return state._replace(rounds=uncounted), found

        lanes = (states._replace(rounds=uncounted), live)
        played, found = map_in_turns(play, lanes, self._seeds_at_once(states))
        return played._replace(rounds=states.rounds + count), found

    def _play(self, state: State, count: Array) -> tuple[State, RoundMetrics]:
        one_round = jax.jit(self.rounds.round_on_device)  # traced once, for its shapes and the loop

        def step(index: Array, carry: tuple[State, RoundMetrics]) -> tuple[State, RoundMetrics]:
            state, found = one_round(carry[0])
            return state, jax.tree.map(lambda log, x: log.at[index].set(x), carry[1], found)

        stacked = tile(zeros_of(one_round, state)[1], MAX_ROUNDS_PER_CALL)
        played: tuple[State, RoundMetrics] = jax.lax.fori_loop(0, count, step, (state, stacked))
        return played

    def _seeds_at_once(self, states: State) -> int:
        """A GPU takes all of its seeds. A CPU takes as many as fit its cache, as with members."""
        with data_parallel.split_over(self.sharding.devices_per_member):
            rows = self.sharding.per_device * max(
                x.batching_costs[0] for x in self.rounds.populations
            )
        learners = [members.learner for members in states.members.values()]
        return items_at_once(learners, self.sharding.seeds_per_device, rows)

    def test(self, state: State, live: Array) -> dict[str, Average]:
        """The figures of a lone team's test episodes, [lane, member]."""
        tests = self.rounds.tests
        assert tests

        def on_device(arguments: tuple[State, Array]) -> dict[str, Average]:
            states, live = arguments
            (members,), rows = states.members.values(), CPU_ROWS  # a CPU takes one at a time
            learner = transferable(tests.match.seats[0].player, members.learner)
            members = Member(members.number, members.key, {}, learner)

            def of_seed(lane: tuple[Member, Array]) -> dict[str, Average]:
                @jax.jit  # traced once, for its shapes and for the work
                def play() -> dict[str, Average]:
                    return map_batches(lambda x: tests.play(x, states.rounds), lane[0], rows)

                played: dict[str, Average] = if_any(lane[1], play, zeros_of(play))
                return played

            found: dict[str, Average] = self.sharding.gather(
                map_batches(of_seed, (members, live), rows)
            )
            return found

        figures: dict[str, Average] = self.sharding.on_each_device(
            on_device, (_SPECS, BY_SEED), BY_SEED
        )((state, live))
        return figures

    def trace_init(self) -> jax.stages.Traced:
        options = self._options
        init = jax.jit(self.init, out_shardings=self.shardings, compiler_options=options)
        return init.trace(jax.ShapeDtypeStruct((self.sharding.lanes,), jnp.uint32))

    def trace_scan(self, shapes: State | None = None) -> jax.stages.Traced:
        """`scan`, for the `shapes` that `init` gives. The compiled program uses up its state."""
        everywhere = self.sharding.shardings(REPLICATED)  # so that any process can log every seed
        scan = jax.jit(
            self.scan,
            in_shardings=(self.shardings, everywhere, everywhere),
            out_shardings=(self.shardings, everywhere),
            donate_argnums=0,
            compiler_options=self._options,
        )
        count = jax.ShapeDtypeStruct((), jnp.int32)
        live = jax.ShapeDtypeStruct((self.sharding.lanes,), jnp.bool)
        return scan.trace(shapes or self.trace_init().out_info, count, live)

    def trace_test(self, shapes: State) -> jax.stages.Traced | None:
        if not self.rounds.tests:
            return None
        everywhere = self.sharding.shardings(REPLICATED)
        test = jax.jit(
            self.test,
            in_shardings=(self.shardings, everywhere),
            out_shardings=everywhere,
            compiler_options=self._options,
        )
        return test.trace(shapes, jax.ShapeDtypeStruct((self.sharding.lanes,), jnp.bool))


def of_one_seed(shapes: State) -> State:
    """The shapes of a program's state, without the axis [lane]."""
    lane: State = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), shapes)
    return lane
