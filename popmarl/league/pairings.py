"""Evaluation games within a run: which pairs of slots play them, and what their results say.

The *panel* measures every member against the same opponents, since returns against different ones
don't compare. It has a random player and the first snapshot, which never change, and a few draws
from the archive. With it, the *challenges* are played, which keep the ladder of ratings whole.
Apart from that, snapshots that have not met may play, to complete the table.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.league import elo, ladder
from popmarl.league.archive import Archive
from popmarl.league.league import League, LeagueState
from popmarl.league.payoff import Payoff, against, empty_payoff

RANDOM = -1  # in place of a slot: the random player
_DRAWN = 2  # panellists from the live members, and as many again from the whole archive
_STEADY = 2  # the random player and the first snapshot
_NEWCOMERS = 2  # of each side's snapshots that are not on the ladder, and that challenge at a panel
_DOUBTFUL = 3  # of each side's rated snapshots, that also challenge


class Pairings(NamedTuple):
    """Pairs to play, or with more teams line-ups. Every field has the leading axis [pair]."""

    slots: Array  # [pair, team]
    wanted: Array  # bool
    deal: Array  # pairs with the same number play the same episodes


class Results(NamedTuple):
    """Means over each pair's episodes."""

    outcome: Array  # [pair] the first team's, or with more than two teams [pair, team]
    returns: Array  # [pair, team]


class Standings(NamedTuple):
    """How the members did against the panel: [side, member], and NaN for one that has diverged."""

    held: Array  # one bool: whether the panel met in this round. If not, the rest means nothing.
    score: Array  # the mean return against the panellists that were drawn
    against_random: Array
    elo: Array | None  # above the first side's first snapshot. None unless the teams compete.


def unmet(league: League, state: LeagueState) -> Pairings:
    """Snapshots that have no games against each other. Any further team plays its newest.

    The list is padded to the most that one round can add.
    """
    archives = [league.archive(state, side) for side in range(league.teams)]
    room, lists = min(league.sides, 2) * league.snapshots, []
    for side, other in league.blocks:
        first, second = (a.filled & ~a.live for a in (archives[side], archives[other]))
        games = state.payoff.block(side, other, league.slots).games
        missing = first[:, None] & second & (games == 0)
        missing = jnp.triu(missing) if league.symmetric else missing
        met = dict(zip((side, other), jnp.argwhere(missing, size=room).T, strict=True))
        seats = [
            met[team] if team in met else jnp.full(room, _newest(archive))
            for team, archive in enumerate(archives)
        ]
        pairs = jnp.arange(room)
        lists.append(Pairings(jnp.stack(seats, -1), pairs < missing.sum(), pairs))
    return Pairings(*map(jnp.concatenate, zip(*lists, strict=True)))


def panel(league: League, state: LeagueState, due: Array, key: Array) -> Pairings:
    """Every member against every panellist, in the order [side, member, panellist]."""

    def panellists(side: int, rival: int) -> Array:
        rivals = league.archive(state, league.side_of(side, rival))
        pools = jnp.repeat(jnp.stack([rivals.live & rivals.filled, rivals.filled]), _DRAWN, axis=0)
        own_key = jax.random.fold_in(key, side + rival * (league.sides + 1))
        drawn = jax.random.categorical(own_key, jnp.log(pools * 1.0))
        return jnp.concatenate([jnp.array([RANDOM, league.population]), drawn])

    members, sides = jnp.arange(league.population)[:, None], []
    for side in range(league.sides):
        seats = jnp.broadcast_arrays(members, *(panellists(side, x) for x in league.rivals))
        sides.append(_seated(side, seats).reshape(-1, league.teams))
    slots = jnp.concatenate(sides)
    deal = 2 * league.snapshots + jnp.arange(len(slots)) % (_STEADY + 2 * _DRAWN)
    return Pairings(slots, jnp.full(len(slots), due), deal)


def challenges(
    league: League, state: LeagueState, known: ladder.Prior, due: Array, key: Array
) -> Pairings:
    """Every member and a few snapshots, each against the rivals who would tell the most of it."""
    all_worth = ladder.worth(known, state.archives)
    rated = known.information.any(1).reshape(league.sides, -1)
    luck = jax.random.uniform(key, rated.shape, jnp.float32, minval=0.5)
    sides, wanted = [], []
    for side, archive in enumerate(state.archives):
        others = (league.side_of(side, rival) % league.sides for rival in league.rivals)
        worth = jnp.stack([all_worth[side, :, other] for other in others])  # [rival, slot, slot]
        new, best = archive.filled & ~archive.live & ~rated[side], worth.max((0, -1))
        picked = [
            jax.lax.top_k(new * luck[side], _NEWCOMERS),
            jax.lax.top_k(rated[side] * best, _DOUBTFUL),
        ]
        own = jnp.concatenate([jnp.arange(league.population), *(slots for _, slots in picked)])
        sides.append(_seated(side, [own, *worth[:, own].argmax(-1)]))
        wanted += [jnp.ones(league.population, bool), *(merit > 0 for merit, _ in picked)]
    slots = jnp.concatenate(sides)
    deal = 2 * league.snapshots + _STEADY + 2 * _DRAWN + jnp.arange(len(slots))
    return Pairings(slots, due & jnp.concatenate(wanted), deal)


def _newest(archive: Archive) -> Array:
    return jnp.where(archive.filled & ~archive.live, archive.born, -1).argmax()


def _seated(side: int, slots: Sequence[Array]) -> Array:
    """A side's own slots and then its rivals', in the order of the teams: [..., team]."""
    return jnp.stack([slots[team - side] for team in range(len(slots))], -1)


def as_table(league: League, pairs: Pairings, results: Results, games: int) -> Payoff:
    """The games that were played between slots."""
    table = league.no_games()
    for side, other in itertools.combinations(range(league.teams), 2):
        rows, columns = pairs.slots[:, side], pairs.slots[:, other]
        played = jnp.where(pairs.wanted & (rows != RANDOM) & (columns != RANDOM), float(games), 0.0)
        cells = empty_payoff(league.slots).games.at[rows, columns]
        wins = played * against(results.outcome, league.teams, side, other)
        block = (0, 1) if league.symmetric else (side, other)
        table = table.plus_block(*block, Payoff(cells.add(wins), cells.add(played)))
    return table


def no_standings(league: League) -> Standings:
    zeros = jnp.zeros((league.sides, league.population), jnp.float32)
    return Standings(jnp.bool(False), zeros, zeros, zeros if league.competitive else None)


def climbed(
    league: League, state: LeagueState, known: ladder.Prior, games: Payoff
) -> ladder.Ladder:
    """Only evaluation games count. In training a member explores, and is still changing."""
    square = games.plus(games.turned()) if league.symmetric else elo.squared(games, league.slots)
    return ladder.climb(state.ladder, known, state.archives, square)


def standings(league: League, state: LeagueState, results: Results, held: Array) -> Standings:
    """From the panel's results, once they are on the ladder."""
    returns = results.returns.reshape(league.sides, league.population, -1, league.teams)
    own = jnp.stack([returns[side, ..., side] for side in range(league.sides)])
    above = elo.POINTS * state.ladder.skill[:, : league.population]
    finite = jnp.stack([archive.filled[: league.population] for archive in state.archives])
    figures = (own[..., _STEADY:].mean(-1), own[..., 0], above)
    score, against_random, above = (jnp.where(finite, x, jnp.nan) for x in figures)
    return Standings(held, score, against_random, above if league.competitive else None)
