"""Twins, PSRO, and the mixtures that are chosen against responses."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

from popmarl import UserError, make_env
from popmarl.envs.games import least_exploitable
from popmarl.league import pairings
from popmarl.league.league import League
from popmarl.league.matchmaking import Nash
from popmarl.league.pairings import Results
from popmarl.league.psro import Psro
from popmarl.league.table import Payoff
from popmarl.league.twins import Twins
from popmarl.matches import guarded
from tests.league import rounds
from tests.league.test_matchmaking import assert_draws, standing

ROLES = ("main", "main", "exploiter")


def test_a_main_member_meets_only_its_twin():
    assert_draws(Twins(ROLES), standing(), np.eye(7)[1], member=1)


def test_with_a_share_for_exploiters_it_also_meets_those_and_their_snapshots():
    """The member 1 is live in the slot 1, and has a snapshot in the slot 5."""
    twins = Twins(("main", "exploiter"), exploiter_share=0.4)
    assert_draws(twins, standing(), [0.6, 0.2, 0, 0, 0, 0.2, 0], member=0)


def test_an_exploiter_meets_the_main_members_and_their_snapshots_of_the_last_third():
    """After 40 rounds, those of the rounds 0, 30, 10 and 20, by the members 0, 0, 1 and 0."""
    assert_draws(Twins(ROLES), standing(), np.array([1, 1, 0, 0, 1, 0, 0]) / 3, member=2)


def played(league, win_rates):
    """The snapshots of each round, for each side's win rate in it against the first snapshot."""
    policies = [jnp.arange(league.population)] * 2

    def close(state, given):
        now, rates = given
        empty, columns = Payoff.empty(league.population, league.columns), (league.slots, 0)
        results = [
            Payoff(
                *(
                    x.at[:, first + league.population].set(y)
                    for x, y in zip(empty, (1e6 * rate, 1e6), strict=True)
                )
            )
            for rate, first in zip(rates, columns, strict=True)
        ]
        return rounds.close(league, state, policies, results, now)

    numbered = (jnp.arange(1, len(win_rates) + 1), jnp.asarray(win_rates))
    return jax.lax.scan(close, rounds.start(league, policies), numbered)


def test_psro_archives_and_resets_every_response_once_the_last_has_stalled():
    league = League(Psro(patience=3), 1, snapshots=4, snapshot_rounds=1, groups=1, decay=0.0)
    rising = np.minimum(np.arange(1, 11)[:, None], [2, 7]) / 10
    _, snapshots = played(league, rising)
    assert np.argwhere(snapshots.taken).tolist() == [[9, 0], [9, 1]]  # three rounds after the 7th
    assert (snapshots.reset == snapshots.taken).all()


def test_psro_takes_no_live_opponents():
    with pytest.raises(UserError, match="Remove live_share"):
        Psro(live_share=0.5)


def test_the_main_members_snapshots_do_not_crowd_out_the_exploiters_newest():
    twins = Twins(ROLES, exploiter_rounds=20)
    league = League(twins, 3, snapshots=8, snapshot_rounds=3, groups=1, decay=0.9)
    state, snapshots = played(league, np.full((99, 2), 0.5))
    assert (np.flatnonzero(snapshots.reset[:, 0]) + 1).tolist() == [20, 40, 60, 80]
    assert (snapshots.member[snapshots.reset] == 2).all()
    archive = rounds.pools(state)[0]
    assert {60, 80} <= set(archive.born[archive.owner == 2].tolist())


def test_nor_do_old_exploiters_crowd_out_any_main_members_recent_snapshots():
    """The default sizes, in a run that outlasts twenty exploiters."""
    twins = Twins(exploiter_rounds=10)
    league = League(twins, 4, snapshots=32, snapshot_rounds=22, groups=1, decay=0.9)
    archive = rounds.pools(played(league, np.full((203, 2), 0.5))[0])[0]
    recent = archive.owner[archive.past & (archive.born > 2 / 3 * 203)]
    assert np.bincount(recent).tolist()[:3] == [3, 3, 3]


def test_with_three_teams_a_cell_holds_only_games_with_the_third_teams_newest():
    names, stacks = ("a", "b", "c"), ((0,), (1,), (2,))
    league = League(Nash(), 1, 3, snapshot_rounds=1, groups=1, decay=1, names=names, stacks=stacks)
    policies, blank = [jnp.zeros(1)] * 3, [Payoff.empty(1, league.columns)] * 3
    state, _ = rounds.close(league, rounds.start(league, policies), policies, blank, 1)
    pairs = pairings.unmet(league, state)
    wins = Results(*[jnp.full(pairs.slots.shape, 1 / 3)] * 2)
    games = pairings.unmet_table(league, pairs, wins, 5).games.reshape(3, 4, 3, 4)
    for own, other in itertools.permutations(range(3), 2):
        assert games[own, 1:3, other, 1:3].tolist() == [[5, 5], [5, 5]]


def test_the_least_exploitable_mixture_is_that_of_a_linear_program():
    luck = np.random.default_rng(0)
    payoffs = luck.normal(size=(7, 11))
    tree = make_env("games/matrix", payoffs=payoffs).tree
    strategies = [luck.dirichlet(np.full(size, 0.3), (5, 1)) for size in payoffs.shape]

    def least_loss(losses):
        """Of a mixture of the rows, against the worst column."""
        rows, columns = losses.shape
        below = {"A_ub": np.c_[losses.T, -np.ones(columns)], "b_ub": np.zeros(columns)}
        total = {"A_eq": [[1] * rows + [0]], "b_eq": [1]}
        bounds = [(0, 1)] * rows + [(None, None)]
        return optimize.linprog([0] * rows + [1], **below, **total, bounds=bounds).fun

    exact = least_loss(-strategies[0][:4, 0] @ payoffs) + least_loss(
        strategies[1][:, 0] @ payoffs.T
    )
    plans = [side.plan(x) for side, x in zip(tree.sides, strategies, strict=True)]
    search = jax.jit(functools.partial(least_exploitable.search, tree, turns=1000))
    weights, found = search(plans, [np.arange(5) < 4, np.ones(5, bool)])
    weights, found = jax.device_get(weights), float(found)
    assert weights[0][4] == 0
    assert found == pytest.approx(exact, abs=2e-3)
    assert tree.gain(list(map(np.matmul, weights, plans))) == pytest.approx(found, abs=1e-5)


def episodes(win_rates, count):
    return (
        np.random.default_rng(0).random((*np.shape(win_rates), count))
        < np.array(win_rates)[..., None]
    )


def test_a_player_whom_an_exploiter_beats_gets_no_weight_though_it_beats_its_peers():
    outcomes = episodes([[0.7, 0.7, 0.0], [0.5, 0.5, 0.45]], 4096)
    assert guarded.weights_against([outcomes])[1] > 0.99


def test_players_with_different_weaknesses_are_mixed_to_hide_both():
    weights = guarded.weights_against([episodes([[0.1, 0.5], [0.6, 0.4]], 100_000)])
    assert weights == pytest.approx([1 / 3, 2 / 3], abs=0.02)


def test_equal_players_share_the_weight_whatever_their_luck():
    weights = guarded.weights_against([episodes(np.full((16, 20), 0.5), 64)])
    assert 1 / (weights**2).sum() > 12  # players, in effect
