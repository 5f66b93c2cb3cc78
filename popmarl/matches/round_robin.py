"""Every player of one team against every player of another, or with them, in fresh games."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from popmarl.arrays.batching import map_batches
from popmarl.arrays.trees import bytes_of, take
from popmarl.core.experience import Choice, Observation, PyTree
from popmarl.envs.conformed import wrap_for_training
from popmarl.envs.protocol import Env
from popmarl.league.table import against
from popmarl.matches.scores import FEW_STEPS, STEP_CAP, compiled_for, most_steps
from popmarl.policies.policy import Policy, group_equal, seat, stacked
from popmarl.runtime import waiting
from popmarl.spaces.teams import Team
from popmarl.training.acting import Seat
from popmarl.training.match import Match

_SHARED_BYTES = 1 << 27


class Table(NamedTuple):
    outcomes: np.ndarray  # [row, column, episode] of the rows' team against the columns' first
    returns: np.ndarray  # [row, column, team] the means


def play(
    env: Env,
    sides: Sequence[Sequence[Policy]],
    seats: Sequence[int],
    episodes: int,
    seed: int,
    winners: bool = True,
) -> Table:
    """`seats` are the rows' team, and then the teams that each column's players take together.

    Any further team is played by its first policy. With `winners`, every pair plays the same
    episodes, so that equal players get equal ratings. Without, the outcomes mean nothing, and each
    pair has episodes of its own, so that luck averages out over the table.
    """
    (own, *others), wrapped = seats, wrap_for_training(env)
    rows, columns = sides[own], list(zip(*(sides[side] for side in others), strict=True))
    table = Table(
        np.zeros((len(rows), len(columns), episodes if winners else 1), np.float32),
        np.zeros((len(rows), len(columns), len(sides)), np.float32),
    )
    pair, pairs = (own, others[0]) if winners else None, len(rows) * len(columns)
    kinds = [_one_of_each_kind(x if n in seats else x[:1]) for n, x in enumerate(sides)]
    column_groups = group_equal([[x._player for x in column] for column in columns])
    row_groups, widest = group_equal([x._player for x in rows]), max(map(len, column_groups))

    def steps_of(pairs: int) -> float:
        return most_steps(wrapped, itertools.chain(*kinds), pairs * episodes, STEP_CAP)

    # Where compiling takes longer than playing, all kinds of player share one program. Every group
    # of columns is then padded to the widest, and each column holds weights of every kind.
    padded_steps = steps_of(len(rows) * len(column_groups) * widest)
    held = widest * bytes_of([x.params for side in others for x in kinds[side]])
    shared = padded_steps <= FEW_STEPS and held <= _SHARED_BYTES
    steps, seating = padded_steps if shared else steps_of(pairs), _Seating(env, kinds, shared)

    meet = None
    with waiting.task("playing pairs", pairs) as task:
        for places, row_places in itertools.product(column_groups, row_groups):
            width = widest if shared else len(places)
            padded, meet = np.resize(np.array(places, np.int32), width), meet if shared else None
            params = {n: seating.weights(n, [sides[n][x] for x in padded.tolist()]) for n in others}
            for row in row_places:
                at = {own: row} | dict.fromkeys(others, places[0])
                seated = [side[at.get(n, 0)] for n, side in enumerate(sides)]
                numbers = row * len(columns) + padded
                arguments = seating.policies(seated), (params, numbers), np.uint32(seed)
                if not meet:
                    match = Match(wrapped, seating.seats(seated))  # type: ignore[arg-type]
                    function = functools.partial(_with_all, match, pair, episodes)
                    meet = compiled_for(steps, function, *arguments)
                found = take(jax.device_get(meet(*arguments)), slice(len(places)))
                table.outcomes[row, places], table.returns[row, places] = found
                task.done += len(places)
    return table


@dataclass(frozen=True)
class _Seating:
    """What each side's `_AnySeat` holds: one policy, or if they are `shared`, one of each kind."""

    env: Env
    kinds: Sequence[Sequence[Policy]]  # by side
    shared: bool

    def seats(self, seated: Sequence[Policy]) -> list["_AnySeat"]:
        return [
            _AnySeat(tuple(seat(x, team, None, self.env) for x in self._held(side, policy)))
            for side, (policy, team) in enumerate(zip(seated, self.env.teams, strict=True))
        ]

    def policies(self, seated: Sequence[Policy]) -> list[PyTree]:
        """For those seats."""
        each = [(policy, self._held(side, policy)) for side, policy in enumerate(seated)]
        return [(np.int32(held.index(own)), [x.params for x in held]) for own, held in each]

    def weights(self, side: int, column: Sequence[Policy]) -> PyTree:
        """What that side's seat holds for each of several policies: [policy]."""
        by_kind = zip(*(self._held(side, x) for x in column), strict=True)
        return jax.device_put(list(map(stacked, by_kind)))

    def _held(self, side: int, policy: Policy) -> list[Policy]:
        kinds = self.kinds[side] if self.shared else [policy]
        return [policy if x._player == policy._player else x for x in kinds]


def _one_of_each_kind(side: Sequence[Policy]) -> list[Policy]:
    return [side[places[0]] for places in group_equal([x._player for x in side])]


@dataclass(frozen=True)
class _AnySeat:
    """Acts as one of several seats. Its policy is that one's place, and a policy for each."""

    seats: tuple[Seat, ...]

    @property
    def team(self) -> Team:
        return self.seats[0].team

    def blank_memory(self) -> list[PyTree]:
        return [x.blank_memory() for x in self.seats]

    def shown(self, state: PyTree, observations: dict[str, Observation]) -> list[Observation]:
        return [x.shown(state, observations) for x in self.seats]

    def act(self, policy: PyTree, memory: PyTree, shown: PyTree, key: Array) -> Choice:
        def as_seat(place: int) -> Choice:
            own = self.seats[place].act(policy[1][place], memory[place], shown[place], key)
            return Choice(own.action, [*memory[:place], own.memory, *memory[place + 1 :]])

        ways = [functools.partial(as_seat, place) for place in range(len(self.seats))]
        chosen: Choice = jax.lax.switch(policy[0], ways)
        return chosen


def _with_all(
    match: Match,
    pair: tuple[int, int] | None,
    episodes: int,
    seated: list[PyTree],
    columns: PyTree,
    seed: Array,
) -> tuple[Array, Array]:
    """`seated` holds a policy for each `_AnySeat`, whose weights each column may replace."""
    keys = jax.random.split(jax.random.key(seed), episodes)

    def meet(column: PyTree) -> tuple[Array, Array]:
        own = keys if pair else jax.vmap(jax.random.fold_in, (0, None))(keys, column[1])
        policies = [(place, column[0].get(n, x)) for n, (place, x) in enumerate(seated)]
        games = match.play(policies, own, STEP_CAP)
        returns = jnp.stack([games.returns[x.team.name].mean() for x in match.seats])
        return against(match.outcomes(games), len(seated), *pair) if pair else jnp.zeros(1), returns

    return map_batches(meet, columns, len(keys) * match.seats[0].team.size)
