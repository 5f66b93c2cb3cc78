"""Evaluation games within a run: which pairs of slots play them, and what their results say.

The *panel* measures every member against the same opponents, since returns against different ones
don't compare. Two never change: a random player and the other team's first snapshot. Four are
drawn: two from the other team's live members, and two from its whole archive. With more than two
teams, each of these opponents is a line-up, with one player from every other team.

With the panel, the *challenges* are played, which keep the ladder of ratings whole:

- Every member plays the rated snapshot whose rating is closest to its own.
- Up to five snapshots of each team play too: two that have no rating yet, and three whose games
  test the ladder's least certain rating gaps.

Under `nash` and `psro`, snapshots that have not met also play, to complete the payoff table.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from popmarl.arrays.batching import map_all
from popmarl.arrays.trees import collapse, take
from popmarl.league import elo, ladder
from popmarl.league.league import League, LeagueState
from popmarl.league.table import Payoff, between

RANDOM = -1  # in place of a slot: the random player
_DRAWN = 2  # panellists from the live members, and as many again from the whole archive
_STEADY = 2  # the random player and the first snapshot
_PANELLISTS = _STEADY + 2 * _DRAWN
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

    met: Array  # one bool: whether the panel met in this round. If not, the rest means nothing.
    score: Array  # the mean return against the panellists that were drawn
    against_random: Array
    elo: Array | None  # above the first side's first snapshot. None unless the teams compete.
    exploitability: Array | None = None  # [member], and NaN if it was not measured at this panel


def unmet(league: League, state: LeagueState) -> Pairings:
    """Snapshots that have no games against each other. Any further team plays its newest.

    The list is padded to the most that one round can add.
    """
    archives, room = league.archives(state), min(league.sides, 2) * league.snapshots
    newest = jnp.where(archives.past, archives.born, -1).argmax(-1)[league.side_of]
    games = state.payoff.games[..., : league.rival_columns].reshape(archives.born.shape * 2)

    def between_two(teams: Array) -> Pairings:
        side, other = teams % league.sides
        missing = archives.past[side, :, None] & archives.past[other] & (games[side, :, other] == 0)
        missing = jnp.triu(missing) if league.symmetric else missing
        slots = jnp.tile(newest, (room, 1)).at[:, teams].set(jnp.argwhere(missing, size=room))
        return Pairings(slots, jnp.arange(room) < missing.sum(), jnp.arange(room))

    return collapse(map_all(between_two, _pairs_of_teams(league)))


def unmet_table(league: League, pairs: Pairings, results: Results, games: int) -> Payoff:
    """Of each line-up, only the two who had not met count. The others' cells have their own."""
    in_pair = (_pairs_of_teams(league)[..., None] == np.arange(league.teams)).any(1)
    counted = np.repeat(in_pair, len(pairs.wanted) // len(in_pair), 0)
    return as_table(
        league, pairs._replace(slots=jnp.where(counted, pairs.slots, RANDOM)), results, games
    )


def _pairs_of_teams(league: League) -> np.ndarray:
    return np.array(list(itertools.combinations(range(max(league.sides, 2)), 2)))


def panel(league: League, state: LeagueState, due: Array, key: Array) -> Pairings:
    """Every member against every panellist, in the order [side, member, panellist]."""
    theirs = take(league.archives(state), league.side_of)
    shape = (league.sides, _DRAWN, league.teams)
    pools = jnp.stack([theirs.live & theirs.filled, theirs.filled])[:, None, None]
    drawn = jax.random.categorical(key, jnp.log(pools * 1.0), shape=(2, *shape))
    steady = (jnp.full_like(drawn[0, :, :1], slot) for slot in (RANDOM, league.population))
    panellists = jnp.concatenate([*steady, *drawn], 1)  # [side, panellist, team]
    members = jnp.arange(league.population)[:, None, None]
    slots = jnp.where(_own_seat(league)[:, None, None], members, panellists[:, None])
    slots = slots.reshape(-1, league.teams)
    deal = 2 * league.snapshots + jnp.arange(len(slots)) % _PANELLISTS
    return Pairings(slots, jnp.full(len(slots), due), deal)


def challenges(
    league: League, state: LeagueState, known: ladder.Prior, due: Array, key: Array
) -> Pairings:
    """Every member and a few snapshots, each against the rivals who would tell the most of it."""
    archives, members = league.archives(state), jnp.arange(league.population)
    rated = known.information.any(1).reshape(league.sides, -1)
    luck = jax.random.uniform(key, rated.shape, jnp.float32, minval=0.5)

    def of_side(worth: Array, own_seat: Array, newcomers: Array, rated: Array) -> tuple[Array, ...]:
        """`worth` is [slot, team, that team's slot]."""
        doubt = rated * worth.max((1, 2), where=~own_seat[:, None], initial=0)
        picked = jax.lax.top_k(newcomers, _NEWCOMERS), jax.lax.top_k(doubt, _DOUBTFUL)
        merits, snapshots = (jnp.concatenate(x) for x in zip(*picked, strict=True))
        own = jnp.concatenate([members, snapshots])
        wanted = jnp.concatenate([jnp.ones(len(members), bool), merits > 0])
        return jnp.where(own_seat, own[:, None], worth[own].argmax(-1)), wanted

    worth, new = ladder.worth(known, archives)[:, :, league.side_of], archives.past & ~rated
    slots, wanted = collapse(jax.vmap(of_side)(worth, _own_seat(league), new * luck, rated))
    return Pairings(
        slots, due & wanted, 2 * league.snapshots + _PANELLISTS + jnp.arange(len(slots))
    )


def _own_seat(league: League) -> Array:
    """The team whose seat a side's own players take in these games: [side, team] bool."""
    return jnp.eye(league.sides, league.teams, dtype=bool)


def as_table(league: League, pairs: Pairings, results: Results, games: int) -> Payoff:
    """The games that were played between slots, in both players' rows: [side × slot] twice."""
    players, seated = league.side_of * league.slots + pairs.slots, pairs.slots != RANDOM
    met = seated[..., None] & seated[:, None] & ~jnp.eye(league.teams, dtype=bool)
    earned = results.returns[..., None]
    means = between(results.outcome, league.teams) if league.competitive else earned
    played = jnp.where(met & pairs.wanted[:, None, None], float(games), 0.0)
    cells = jnp.zeros((league.rival_columns,) * 2).at[players[..., None], players[:, None]]
    return Payoff(cells.add(jnp.where(played > 0, played * means, 0.0)), cells.add(played))


def no_standings(league: League) -> Standings:
    zeros = jnp.zeros((league.sides, league.population), jnp.float32)
    return Standings(jnp.bool(False), zeros, zeros, zeros if league.competitive else None)


def standings(league: League, state: LeagueState, results: Results, met: Array) -> Standings:
    """From the panel's results, once they are on the ladder."""
    returns = results.returns.reshape(league.sides, league.population, _PANELLISTS, league.teams)
    own = returns.sum(-1, where=_own_seat(league)[:, None, None])
    finite = league.archives(state).filled[:, : league.population]
    above = state.ladder and elo.POINTS * state.ladder.skill[:, : league.population]
    figures = (own[..., _STEADY:].mean(-1), own[..., 0], above)
    return Standings(met, *jax.tree.map(lambda x: jnp.where(finite, x, jnp.nan), figures))
