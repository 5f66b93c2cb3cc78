"""One member's side of the league: it draws the players for its seats, and sums up its games.

A side and a source's `place` and `column` may be traced here, so that `vmap` can take a whole stack
of sides, or of teams, at once.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from popmarl.arrays.trees import take
from popmarl.core.errors import UserError
from popmarl.core.experience import PyTree
from popmarl.league.league import LeagueState
from popmarl.league.matchmaking import Candidates
from popmarl.league.pool import Opponent, Pool
from popmarl.league.seats import OpenSeat, Source
from popmarl.league.table import Payoff


def draw(
    state: LeagueState,
    seat: OpenSeat,
    source: Source,
    side: ArrayLike,
    member: Array,
    matching: PyTree,
    now: Array,
    key: Array,
) -> tuple[Opponent, PyTree]:
    """A player for each of the seat's groups, [group], and the matchmaker's new state."""
    pool = state.pools[seat.pool]
    slots = take(take(pool._replace(policies=()), source.place), slice(seat.slots))
    seen = candidates(state, slots, source.column, seat.by_wins, side, member, now)
    weighed = seat.matchmaker.weigh(matching, seen)
    if not (isinstance(weighed, tuple) and len(weighed) == 2):
        raise UserError("The matchmaker's weigh must give a pair. Return (weights, state).")
    weights, matching = weighed
    weights = jnp.where(slots.filled & (weights > 0), weights, 0.0)
    weights = jnp.where(weights.sum() > 0, weights, slots.filled)
    drawn = systematic_sample(weights, len(seat.groups), key)
    return Opponent(take(pool.policies, (source.place, drawn)), drawn, slots.born[drawn]), matching


def candidates(
    state: LeagueState,
    slots: Pool,
    column: ArrayLike,
    by_wins: bool,
    side: ArrayLike,
    member: Array,
    now: Array,
) -> Candidates:
    """These `slots`, whose results start at that `column`, as one member sees them."""

    def theirs(rows: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(rows, column, len(slots.born), -1)

    def win_rate(games: Payoff) -> Array:
        return (games if by_wins else games.as_wins(slots.filled)).win_rate

    own = Payoff(*(theirs(x[side, member]) for x in state.payoff))
    team = Payoff(*(theirs(x[side]) for x in state.payoff))
    return Candidates(
        win_rate=win_rate(own),
        games=own.games,
        new_wins=theirs(state.new_wins[side, member]) * by_wins,
        age=jnp.where(slots.live, 0, now - slots.born),
        live=slots.live,
        filled=slots.filled,
        owner=slots.owner,
        member=member,
        team_win_rates=win_rate(team),
        team_games=team.games,
        mean_result=own.mean,
        stalled=state.progress and state.progress.of_all(member),
    )


def systematic_sample(weights: Array, count: int, key: Array) -> Array:
    """`count` slots, evenly spaced round a wheel on which each has an arc as long as its weight.

    Every draw follows the weights, and neighbouring slots get their joint share to within one
    draw. So live members who have one group's worth of weight always get a group.
    """
    # Rounding may leave a sum just above the one before it, though its slot has no weight.
    ends = jax.lax.cummax(jnp.where(weights > 0, jnp.cumsum(weights), 0.0))
    first = jax.random.categorical(key, jnp.log(weights))
    start = ends[first] - weights[first] * jax.random.uniform(jax.random.fold_in(key, 1))
    points = (start + ends[-1] * jnp.arange(1, count) / count) % ends[-1]
    others = jnp.minimum((points[:, None] >= ends).sum(-1), ends.argmax())
    return jnp.concatenate([first[None], others]).astype(first.dtype)


def add_to_row(row: Payoff, pool: Pool, source: Source, met: Opponent, results: Payoff) -> Payoff:
    """A member's row of the table, [column], with its `results` by whom it `met`.

    Those with a snapshot that has since been overwritten are dropped.
    """
    still_there = pool.born[source.place, met.slot] == met.born
    columns, kept = source.column + met.slot, results.times(still_there)
    return Payoff(row.total.at[columns].add(kept.total), row.games.at[columns].add(kept.games))
