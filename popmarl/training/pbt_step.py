"""PBT's exploit step, and the league's resets: members get other weights between rounds.

This is the only place where an optimiser's state crosses devices. Replay and games never do.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from popmarl.arrays.batching import if_any, map_all
from popmarl.arrays.trees import select, take, zeros_of
from popmarl.core.experience import PyTree
from popmarl.league import closing
from popmarl.league.closing import Snapshots
from popmarl.league.league import League, LeagueState
from popmarl.league.matchmaking import ranked
from popmarl.league.pairings import Standings
from popmarl.learners.transfer import transferable, with_transferred
from popmarl.training.averages import Average
from popmarl.training.population import MemberResult, Population
from popmarl.training.roster import Member
from popmarl.training.sharding import Sharding

NOBODY = -1


class PbtCopies(NamedTuple):
    """One team's selection: [member]."""

    parent: Array  # whom it copied, or NOBODY
    score: Array  # that it was ranked by
    hyperparameters: dict[str, Array]  # of a member that copied: the perturbed ones' new values


class PbtStep:
    def __init__(
        self, populations: Sequence[Population], league: League, sharding: Sharding
    ) -> None:
        self._populations, self._league, self._sharding = populations, league, sharding

    def empty_returns(self) -> Average | None:
        """What `scores` keeps between rounds, at the start."""
        if self._league.has_rivals or not self._populations[0].pbt:
            return None
        return Average(*jnp.zeros((2, self._league.population)))

    def scores(
        self,
        standings: Standings | None,
        returns: Average | None,
        results: Sequence[MemberResult],
        now: Array,
    ) -> tuple[Array | None, Average | None]:
        """What PBT ranks by, [side, member], and the `returns` to keep for the next round.

        With no opponents, the returns of training compare well enough, and cost nothing.
        """
        if returns is None:
            return (_worst_if_nan(standings.score) if standings else None), None
        pbt, own = self._populations[0].pbt, take(results[0], 0)
        assert pbt
        so_far: Average = jax.tree.map(jnp.add, returns, own.metrics["episode_return"])
        scores = jnp.where(so_far.weight > 0, _worst_if_nan(so_far.mean), jnp.nan)
        scores = jnp.where(own.finite, scores, -jnp.inf)
        return scores[None], select(now % pbt.rounds == 0, self.empty_returns(), so_far)

    def copy_and_reset(
        self,
        members: Sequence[Member],
        state: LeagueState,
        snapshots: Snapshots,
        scores: Array | None,
        now: Array,
        key: Array,
    ) -> tuple[list[Member], LeagueState, list[PbtCopies | None]]:
        """Copy and reset this device's members, by population, and tell the league."""
        league, after, members = self._league, self._sharding.after, list(members)
        copies: list[PbtCopies | None] = [None] * len(members)
        if not (self._populations[0].pbt or league.resets_members):
            return members, state, copies
        exchanged: PyTree = (scores, state.payoff)  # which the next exchange must come `after`
        anew = jnp.zeros((league.sides, league.population), bool)
        for number, population in enumerate(self._populations):
            sides, now = np.array(population.sides), after(exchanged, now)
            of_side = functools.partial(self._change, population, snapshots, scores, now, key)
            members[number], copies[number], changed = map_all(of_side, members[number], sides)
            anew, exchanged = anew.at[sides].set(changed), (exchanged, copies[number])
            if league.holds_live:
                changed = after(exchanged, changed)
                exchanged = self._live_policies(population, members[number], changed)
                state = closing.update_members(league, state, population.sides, exchanged, changed)
        return members, closing.start_anew(league, state, anew, now), copies

    def _change(
        self,
        population: Population,
        snapshots: Snapshots,
        scores: Array | None,
        now: Array,
        key: Array,
        members: Member,
        side: Array,
    ) -> tuple[Member, PbtCopies | None, Array]:
        """One side's members, its selection, and who of the whole side got other weights."""
        numbers = jnp.arange(self._league.population)
        copies, changed = None, jnp.zeros(len(numbers), bool)
        if population.pbt and scores is not None:
            own_key = jax.random.fold_in(key, side)
            members, copies = self._select(population, members, scores[side], now, own_key)
            changed |= copies.parent != NOBODY
        if self._league.resets_members:
            reset = snapshots.reset[side] & (snapshots.member[side] == numbers)
            members = _transfer_to(population, members, reset, members.first)
            changed |= reset
        return _without_nans(population, members, changed), copies, changed

    def _select(
        self, population: Population, members: Member, scores: Array, now: Array, key: Array
    ) -> tuple[Member, PbtCopies]:
        pbt, (select_key, perturb_key) = population.pbt, jax.random.split(key)
        assert pbt
        takes_part = ranked(self._league.matchmaker, len(scores)) | (scores == -jnp.inf)
        scores = jnp.where(takes_part, scores, jnp.nan)
        best, copying, choice = pbt.select(scores, select_key)
        copying &= now % pbt.rounds == 0

        own = (transferable(population.learner, members.learner), members.hyperparameters)

        def copy() -> tuple[PyTree, dict[str, Array]]:
            states, values = self._sharding.fetch(own, best)
            values = pbt.perturb(take(values, choice), perturb_key)
            new = (take(states, choice[members.number]), take(values, members.number))
            return select(copying[members.number], new, own), {n: values[n] for n in pbt.bounds}

        unchanged = (own, {name: jnp.zeros(len(scores)) for name in pbt.bounds})
        (transferred, hyperparameters), perturbed = if_any(copying, copy, unchanged)
        learner = with_transferred(population.learner, members.learner, transferred)
        copies = PbtCopies(jnp.where(copying, best[choice], NOBODY), scores, perturbed)
        return members._replace(learner=learner, hyperparameters=hyperparameters), copies

    def _live_policies(self, population: Population, members: Member, changed: Array) -> PyTree:
        """Every device's, [side, member]. They cross only if any have `changed`."""

        def gathered() -> PyTree:
            return self._sharding.gather(population.policies(members))

        return if_any(changed, gathered, zeros_of(gathered))


def _transfer_to(
    population: Population, members: Member, marked: Array, transferred: PyTree
) -> Member:
    """The `marked` ones, of the whole population, take over their part of `transferred`."""
    own = transferable(population.learner, members.learner)
    chosen = select(marked[members.number], transferred, own)
    return members._replace(learner=with_transferred(population.learner, members.learner, chosen))


def _without_nans(population: Population, members: Member, marked: Array) -> Member:
    """Clear the NaN that diverged weights have left with the `marked` ones, or it would return.

    Games have none, since an action is always finite, and no learner puts any in a replay.
    """

    def without_nans(x: Array) -> Array:
        if not jnp.issubdtype(x.dtype, jnp.inexact):
            return x
        return select(marked[members.number], jnp.where(jnp.isfinite(x), x, 0), x)

    state, games = members.learner, members.games
    fields = set(population.learner.experience_fields) - set(population.learner.replay_fields)
    own = {name: getattr(state, name) for name in fields}
    own, memory, held = jax.tree.map(without_nans, (own, games.episodes.memory, games.held))
    return members._replace(
        learner=state._replace(**own) if own else state,
        games=games._replace(episodes=games.episodes._replace(memory=memory), held=held),
    )


def _worst_if_nan(scores: Array) -> Array:
    """A member whose numbers have blown up is the first that should go."""
    return jnp.where(jnp.isnan(scores), -jnp.inf, scores)
