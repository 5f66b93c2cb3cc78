"""The league between rounds: it takes in results and new policies, and takes snapshots."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from popmarl.arrays.batching import map_all
from popmarl.arrays.trees import all_finite, collapse, select, take
from popmarl.arrays.tuning import full_precision
from popmarl.core.experience import PyTree
from popmarl.league.drawing import candidates
from popmarl.league.league import League, LeagueState, Progress
from popmarl.league.matchmaking import RECENT, ranked
from popmarl.league.pool import Pool, next_slot, snapshot
from popmarl.league.table import Payoff

_RESPONSES_SHARE = 0.25  # of the snapshots, at most


class Snapshots(NamedTuple):
    """What a round added to the archives: [side]."""

    taken: Array  # bool
    member: Array
    slot: Array
    reset: Array  # bool: the member then goes back to its first weights


def record_round(league: League, state: LeagueState, results: Payoff) -> LeagueState:
    """Take in every member's row of results, [side, member, column].

    The games of live members count for less in each round, as they are no longer those players.
    """
    live = np.tile(np.arange(league.slots) < league.population, (league.sides, 1))
    payoff = state.payoff.times(jnp.where(_involving(league, live), league.decay, 1.0))
    new = Payoff(*(jnp.pad(x, ((0, 0), (0, league.snapshots), (0, 0))) for x in results))
    state = state._replace(payoff=payoff.plus(new), new_wins=results.total)
    if state.progress:
        state = state._replace(progress=_progress(state.progress, state.payoff))
    if not league.competitive:
        return state
    rivals = collapse(take(new, (..., slice(league.rival_columns))))
    return record_games(league, state, rivals.turned())  # one's loss is the other's win


def _progress(before: Progress, payoff: Payoff) -> Progress:
    """A win rate counts less its greatest standard error, so that early luck sets no record."""
    total, games = (x[:, : before.best.shape[1]].sum(-1) for x in payoff)
    assured = (total - jnp.sqrt(games) / 2) / games
    stalled = jnp.where(assured > before.best, 0, before.stalled + (games > 0))
    return Progress(jnp.fmax(before.best, assured), stalled)


def record_games(league: League, state: LeagueState, square: Payoff) -> LeagueState:
    """Add games between the sides' slots, [side × slot, side × slot]."""
    others = ((0, 0), (0, league.columns - league.rival_columns))
    new = Payoff(*(jnp.pad(x, others).reshape(state.payoff.games.shape) for x in square))
    return state._replace(payoff=state.payoff.plus(new))


def update_members(
    league: League,
    state: LeagueState,
    sides: Sequence[int],
    policies: PyTree,
    changed: Array | bool = True,
) -> LeagueState:
    """Take in the policies, [side, member], of a whole stack of sides or of one.

    A member that has diverged leaves its slot empty, until it gets other weights.
    """
    number, first = league.pool_of(sides[0]), league.source(sides[0]).place
    pool, live = state.pools[number], (slice(first, first + len(sides)), slice(league.population))
    finite = all_finite(policies, len(sides), league.population)
    policies = select(changed & finite, policies, take(pool.policies, live))
    pool = pool._replace(
        policies=jax.tree.map(lambda x, new: x.at[live].set(new), pool.policies, policies),
        filled=pool.filled.at[live].set(jnp.where(changed, finite, pool.filled[live])),
    )
    return state._replace(pools=(*state.pools[:number], pool, *state.pools[number + 1 :]))


def start_anew(league: League, state: LeagueState, new: Array, now: Array) -> LeagueState:
    """Forget the games of the members, [side, member], that got other weights.

    An exploiter's time starts again with them. A ranked member's doesn't, or one that PBT keeps
    replacing would never be snapshotted.
    """
    exploiters = new & ~ranked(league.matchmaker, league.population)
    state = state._replace(last_snapshot=jnp.where(exploiters, now, state.last_snapshot))
    if state.progress:
        state = state._replace(progress=select(new, Progress(-jnp.inf, 0), state.progress))  # type: ignore[arg-type]
    return _forget(league, state, jnp.pad(new, ((0, 0), (0, league.snapshots))))


def whose_turn(league: League, now: Array) -> Array:
    """Unless the matchmaker decides, members take turns at snapshots."""
    return now // league.snapshot_rounds % league.population


def take_snapshots(
    league: League, state: LeagueState, now: Array, key: Array, on_turn: PyTree = None
) -> tuple[LeagueState, Snapshots]:
    """After `now` rounds. An archive without live members needs the policy that is `on_turn`."""
    archives, sides = league.archives(state), np.arange(league.sides)
    state = _forget(league, state, archives.live & ~archives.filled)
    keys = jax.random.split(key, league.sides)
    chosen = map_all(functools.partial(_choose, league, state, now), sides, keys)
    sound = archives.filled[sides, chosen.member] if league.holds_live else all_finite(on_turn)
    chosen = chosen._replace(taken=chosen.taken & sound, reset=chosen.reset & sound)

    def write(archive: Pool, own: Snapshots) -> Pool:
        policy = take(archive.policies, own.member) if league.holds_live else on_turn
        return snapshot(archive, policy, own.member, own.slot, now, own.taken)

    pools = list(state.pools)
    for pool, stack in enumerate(league.side_stacks):
        pools[pool] = map_all(write, pools[pool], take(chosen, np.array(stack)))

    def marked(index: Array, size: int) -> Array:
        return chosen.taken[:, None] & (index[:, None] == jnp.arange(size))

    last = jnp.where(marked(chosen.member, league.population), now, state.last_snapshot)
    state = state._replace(pools=tuple(pools), last_snapshot=last)
    return _forget(league, state, marked(chosen.slot, archives.born.shape[1])), chosen


@full_precision("matchmaker")
def _choose(league: League, state: LeagueState, now: Array, side: Array, key: Array) -> Snapshots:
    """Whether one side takes a snapshot, of whom, and into which slot."""
    archives, played = league.archives(state), None
    if league.matchmaker.evicts_least_played:
        by_members = state.payoff.games[:, : league.population, : league.rival_columns]
        played = by_members.sum((0, 1)).reshape(league.sides, league.slots)[side]
    elif league.matchmaker.response_rounds and league.responding.any():
        played = _worth_keeping(league, take(archives, side), now)
    slot = next_slot(take(archives, side), now, played, by_owner=not league.has_rivals)
    if not league.resets_members:
        due = now % league.snapshot_rounds == 0
        return Snapshots(due, whose_turn(league, now), slot, jnp.bool(False))

    members, waited = jnp.arange(league.population), now - state.last_snapshot[side]
    due, keys = waited >= league.snapshot_rounds, jax.random.split(key, len(members))

    def review(other: Array) -> tuple[Array, Array]:
        theirs = (take(archives, other), other * league.slots, league.competitive)
        seen = jax.vmap(lambda member: candidates(state, *theirs, side, member, now))(members)
        return jax.vmap(league.matchmaker.review)(seen, waited, due, keys)

    rivals = (side + 1 + jnp.arange(max(league.sides - 1, 1))) % league.sides
    asks, resets = (x.all(0) for x in map_all(review, rivals))
    asks &= archives.filled[side, : league.population]
    member = jnp.where(asks, waited, -1).argmax()
    return Snapshots(asks[member], member, slot, asks[member] & resets[member])


def _worth_keeping(league: League, archive: Pool, now: Array) -> Array:
    """[slot]: 2 for the newest responses, as each took long to find, and 1 for the other members'
    recent snapshots, from which the result is mixed."""
    responds = jnp.asarray(league.responding)[archive.owner]
    born = jnp.where(archive.past & responds, archive.born, 0)
    newer = (born > born[:, None]).sum(-1)
    newest = (born > 0) & (newer < _RESPONSES_SHARE * league.snapshots)
    return 2.0 * newest + (~responds & (archive.born >= (1 - RECENT) * now))


def _forget(league: League, state: LeagueState, slots: Array) -> LeagueState:
    """Clear all that is known of the marked slots, [side, slot]."""
    # An archive without live members has only the last of the table's rows.
    rows = jnp.pad(slots, ((0, 0), (league.slots - slots.shape[1], 0)))
    return state._replace(payoff=state.payoff.times(~_involving(league, rows)))


def _involving(league: League, slots: Array | np.ndarray) -> Array:
    """The entries of the payoff table whose row or column is one of the marked, [side, slot]."""
    columns = jnp.zeros(league.columns, bool)
    columns = columns.at[: league.rival_columns].set(slots.ravel()[: league.rival_columns])
    if (partners := league.partners) and partners.pool != "frozen":
        columns = columns.at[-partners.slots :].set(slots[partners.side, : partners.slots])
    return slots[..., None] | columns
