"""What is compiled for a run: its start, and a loop over rounds, for any number of seeds at once.

Its arrays have a first axis [lane], with a lane for each seed. Only `State.rounds` has none: the
seeds keep in step, so work that is due now and then is due for all of them or for none.

The host calls the loop in chunks of about two seconds. No result depends on where they end: random
keys follow from the seed, the team, the member and the round, and metrics are added round by round.
A panel that only watches, and a lone team's tests, are programs of their own, between the chunks.
"""

import functools
from typing import Any, TypeVar, cast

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
from popmarl.league.league import LeagueState
from popmarl.learners.protocol import uses_model
from popmarl.learners.transfer import transferable
from popmarl.training.arguments import Beginning, Timetable, arguments_of, with_arguments
from popmarl.training.averages import Average
from popmarl.training.compiler import run_briefly, run_once, search_options
from popmarl.training.roster import Member
from popmarl.training.round import PanelMetrics, RoundMetrics, Rounds, State
from popmarl.training.sharding import BY_MEMBER, BY_SEED, BY_SEED_AND_MEMBER, REPLICATED

T = TypeVar("T")

MAX_ROUNDS_PER_CALL = 256

_SPECS: Any = State(BY_SEED_AND_MEMBER, BY_SEED, REPLICATED, BY_SEED, BY_SEED)  # type: ignore[arg-type]


class Program:
    def __init__(self, rounds: Rounds) -> None:
        self.rounds, self.sharding = rounds, rounds.sharding
        self.timetable, self.beginning = arguments_of(rounds)
        # The host calls `panel` after every multiple of any of these. It compiles beside `scan`.
        self.panel_rounds = rounds.evaluator.evaluation.panel_rounds * rounds.panel_only_watches
        self.shardings: State = self.sharding.shardings(_SPECS)

    def options(self, part: str) -> dict[str, Any]:
        """XLA's, for `init`, `scan`, `panel` or `test`."""
        options, is_cpu = self.sharding.compiler_options, self.sharding.machine.is_cpu
        if any(uses_model(x.learner) for x in self.rounds.populations):
            options = options | search_options(is_cpu)
        if part == "scan":
            return options
        return options | (run_once if part == "init" else run_briefly)(is_cpu)

    def init(self, seeds: Array, beginning: Beginning) -> State:
        """The state before the first round, from a seed for each lane."""

        def on_device(arguments: tuple[Array, Array, Beginning]) -> State:
            numbers, seeds, beginning = arguments
            rounds = with_arguments(self.rounds, beginning=beginning)
            states = map_batches(
                lambda seed: rounds.init_on_device((numbers, jax.random.key(seed))), seeds, 1
            )
            return states._replace(rounds=jnp.int32(0))

        start = self.sharding.on_each_device(on_device, (BY_MEMBER, BY_SEED, REPLICATED), _SPECS)
        state: State = start((self.sharding.members, seeds, beginning))
        return state

    def scan(
        self, state: State, count: Array, live: Array, timetable: Timetable
    ) -> tuple[State, RoundMetrics]:
        """`count` rounds, whose metrics fill the first entries of [lane, MAX_ROUNDS_PER_CALL].

        The count is an argument, so that calls of any length share one compiled program. Lanes
        that are not `live` may be skipped, and what they hold afterwards means nothing.
        """
        scanned: tuple[State, RoundMetrics] = self.sharding.on_each_device(
            self._scan_on_device, (_SPECS, REPLICATED, BY_SEED, REPLICATED), (_SPECS, BY_SEED)
        )((state, count, live, timetable))
        return scanned

    def _scan_on_device(
        self, arguments: tuple[State, Array, Array, Timetable]
    ) -> tuple[State, RoundMetrics]:
        states, count, live, timetable = arguments
        rounds = with_arguments(self.rounds, timetable)
        uncounted: Any = None

        def play(lane: tuple[State, Array]) -> tuple[State, RoundMetrics]:
            state, is_live = lane[0]._replace(rounds=states.rounds), anywhere(lane[1])
            state, found = self._play(rounds, state, jnp.where(is_live, count, 0))
            return state._replace(rounds=uncounted), found

        lanes = (states._replace(rounds=uncounted), live)
        played, found = map_in_turns(play, lanes, self._seeds_at_once(states))
        return played._replace(rounds=states.rounds + count), found

    def _play(self, rounds: Rounds, state: State, count: Array) -> tuple[State, RoundMetrics]:
        play = functools.partial(rounds.round_on_device, with_panel=not self.panel_rounds)
        one_round = jax.jit(play)  # traced once, for its shapes and the loop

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

    def panel(
        self, state: State, log: RoundMetrics, count: Array, live: Array, timetable: Timetable
    ) -> tuple[State, RoundMetrics]:
        """What `scan` gave after `count` rounds, completed by the panel of the last."""

        def on_device(arguments: tuple[State, Array, Timetable]) -> tuple[Any, PanelMetrics]:
            states, live, timetable = arguments
            rounds = with_arguments(self.rounds, timetable)

            def of_seed(lane: tuple[LeagueState, Array, Array]) -> tuple[Any, PanelMetrics]:
                state = State({}, lane[0], states.rounds, lane[1], None)
                play = jax.jit(lambda: rounds.panel_on_device(state))  # traced once
                played: tuple[Any, PanelMetrics] = if_any(lane[2], play, zeros_of(play))
                return played

            lanes = (states.league, states.key, live)
            return map_in_turns(of_seed, lanes, self._seeds_at_once(states))

        ladder, found = self.sharding.on_each_device(
            on_device, (_SPECS, BY_SEED, REPLICATED), BY_SEED
        )((state, live, timetable))

        def entered(log: T, last: T) -> T:
            return cast(T, jax.tree.map(lambda x, y: x.at[:, count - 1].set(y), log, last))

        metrics = {
            team: own | {name: entered(own[name], x) for name, x in found.metrics[team].items()}
            for team, own in log.metrics.items()
        }
        log = log._replace(metrics=metrics, standings=entered(log.standings, found.standings))
        return state._replace(league=state.league._replace(ladder=ladder)), log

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

    @property
    def identity(self) -> tuple[Any, ...]:
        """All that the traced programs depend on, but for code."""
        shapes = [(x.shape, str(x.dtype)) for x in jax.tree.leaves(self.beginning)]
        return with_arguments(self.rounds), shapes

    def trace_init(self) -> jax.stages.Traced:
        init = self._jit("init", out_shardings=self.shardings)
        return init.trace(jax.ShapeDtypeStruct((self.sharding.lanes,), jnp.uint32), self.beginning)

    def trace_scan(self, shapes: State | None = None) -> jax.stages.Traced:
        """`scan`, for the `shapes` that `init` gives. The compiled program uses up its state."""
        everywhere = self.sharding.shardings(REPLICATED)  # so that any process can log every seed
        scan = self._jit(
            "scan",
            in_shardings=(self.shardings, everywhere, everywhere, everywhere),
            out_shardings=(self.shardings, everywhere),
            donate_argnums=0,
        )
        shapes = shapes or self.trace_init().out_info
        return scan.trace(shapes, *self._count_and_flags, self.timetable)

    def trace_panel(self, shapes: State, log: RoundMetrics) -> jax.stages.Traced | None:
        """For the shapes that `scan` gives. It uses both up."""
        if not self.panel_rounds:
            return None
        everywhere = self.sharding.shardings(REPLICATED)
        panel = self._jit(
            "panel",
            in_shardings=(self.shardings, *[everywhere] * 4),
            out_shardings=(self.shardings, everywhere),
            donate_argnums=(0, 1),
        )
        return panel.trace(shapes, log, *self._count_and_flags, self.timetable)

    @property
    def _count_and_flags(self) -> tuple[jax.ShapeDtypeStruct, ...]:
        lanes = (self.sharding.lanes,)
        return jax.ShapeDtypeStruct((), jnp.int32), jax.ShapeDtypeStruct(lanes, jnp.bool)

    def trace_test(self, shapes: State) -> jax.stages.Traced | None:
        if not self.rounds.tests:
            return None
        everywhere = self.sharding.shardings(REPLICATED)
        test = self._jit(
            "test",
            in_shardings=(self.shardings, everywhere),
            out_shardings=everywhere,
        )
        return test.trace(shapes, self._count_and_flags[1])

    def _jit(self, part: str, **how: Any) -> jax.stages.Wrapped:
        options = self.options(part)
        return jax.jit(getattr(self, part), keep_unused=True, compiler_options=options, **how)


def of_one_seed(shapes: State) -> State:
    """The shapes of a program's state, without the axis [lane]."""
    lane: State = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), shapes)
    return lane
