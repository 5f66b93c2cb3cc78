import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from popmarl.league.league import League, Opponent, systematic_sample
from popmarl.league.matchmaking import Nash, Pfsp
from popmarl.league.payoff import Payoff

LEAGUE = League(Pfsp(), 2, snapshots=3, snapshot_rounds=5, groups=4, decay=0.5)
NO_GAMES = Payoff(jnp.zeros((2, 5)), jnp.zeros((2, 5)))


def policies(now):
    """A policy is a number that tells its round, side and member."""
    return [100 * now + 10 * side + jnp.arange(2) for side in (0, 1)]


def close(state, results, now, league=LEAGUE):
    own = policies(now)[: league.sides]
    return league.close_round(state, own, results, jnp.int32(now), jax.random.key(0))


def after(rounds, league=LEAGUE):
    nothing = [jax.tree.map(lambda x: jnp.zeros((2, league.slots)), NO_GAMES)] * 2
    return jax.lax.scan(
        lambda state, now: close(state, nothing, now, league),
        league.init(policies(0)),
        jnp.arange(1, rounds + 1),
    )


def test_members_take_turns_to_be_snapshotted_at_the_interval():
    state, snapshots = after(12)
    assert np.flatnonzero(snapshots.taken[:, 0]).tolist() == [4, 9]
    assert state.archives[0].policies.tolist() == [1200, 1201, 0, 501, 1000]
    assert state.archives[1].policies.tolist() == [1210, 1211, 10, 511, 1010]
    assert state.archives[0].born.tolist() == [0, 0, 0, 5, 10]


@pytest.mark.parametrize("rounds", [100, 777, 5000])
def test_a_full_archive_keeps_the_first_policy_the_newest_and_a_spread_between(rounds):
    league = dataclasses.replace(LEAGUE, snapshots=11, snapshot_rounds=1)
    born = np.sort(after(rounds, league)[0].archives[0].born[2:])
    assert (born[0], born[-1]) == (0, rounds)
    assert np.diff(born).max() < 2.2 * rounds / 10


def test_both_sides_results_enter_one_table_over_a_prior_of_one_half():
    first = Payoff(NO_GAMES.wins.at[0, 1].set(6), NO_GAMES.games.at[0, 1].set(7))
    second = Payoff(NO_GAMES.wins.at[1, :3].set(2), NO_GAMES.games.at[1, :3].set(2))
    state, _ = close(after(0)[0], [first, second], 1)
    expected = np.full((5, 5), 0.5)
    expected[:3, 1] = [6.5 / 10, 0.5 / 3, 0.5 / 3]
    np.testing.assert_allclose(state.payoff.win_rate, expected)
    np.testing.assert_allclose(state.payoff.turned().win_rate, 1 - expected.T, rtol=1e-6)


def test_live_entries_decay_and_an_overwritten_slot_is_cleared():
    full = after(14)[0]._replace(payoff=Payoff(jnp.ones((5, 5)), jnp.full((5, 5), 4.0)))
    state, taken = close(full, [NO_GAMES] * 2, 15)
    assert taken.slot.tolist() == [3, 3]
    expected = np.full((5, 5), 2.0)
    expected[2:, 2:], expected[3], expected[:, 3] = 4, 0, 0
    assert np.array_equal(state.payoff.games, expected)
    assert np.array_equal(state.payoff.wins, expected / 4)


def test_a_result_against_an_overwritten_snapshot_is_dropped():
    met = Opponent((), slot=jnp.array([0, 3, 4, 4]), born=jnp.array([0, 5, 10, 10]))
    results = Payoff(jnp.array([1.0, 1, 1, 2]), jnp.array([2.0, 3, 4, 5]))
    assert LEAGUE.results_by_slot(after(14)[0], 0, met, results).games.tolist() == [2, 0, 0, 3, 9]
    assert LEAGUE.results_by_slot(after(15)[0], 0, met, results).games.tolist() == [2, 0, 0, 0, 9]


def test_under_nash_the_least_played_snapshot_goes_first_but_never_the_first_policy():
    league = dataclasses.replace(LEAGUE, matchmaker=Nash())
    games = (
        jnp.zeros((5, 5)).at[0, 2:].set(jnp.array([0, 9, 1])).at[2:, 1].set(jnp.array([0, 1, 9]))
    )
    games = games.at[2:, 4].set(99)  # evaluation games don't count as being played
    state = after(14)[0]._replace(payoff=Payoff(games / 2, games))
    assert close(state, [NO_GAMES] * 2, 15, league)[1].slot.tolist() == [3, 4]


def test_a_symmetric_league_has_one_archive_and_enters_each_game_for_both_players():
    league = dataclasses.replace(LEAGUE, symmetric=True)
    won = Payoff(NO_GAMES.wins.at[0, :3].set(3), NO_GAMES.games.at[0, :3].set(3))
    state, _ = close(league.init(policies(0)[:1]), [won], 1, league)
    assert len(state.archives) == 1
    np.testing.assert_allclose(state.payoff.win_rate[0], [0.5, 0.875, 0.875, 0.5, 0.5])
    np.testing.assert_allclose(state.payoff.win_rate, 1 - state.payoff.win_rate.T)
    state = league.replace_members(state, 0, policies(2)[0], jnp.array([True, False]), 1)
    assert not state.payoff.games.any()


def test_the_matchmaker_sees_the_last_rounds_wins_and_whose_snapshots_it_faces():
    won = Payoff(NO_GAMES.wins.at[1, 3].set(2), NO_GAMES.games.at[1, 3].set(3))
    state, _ = close(after(9)[0], [NO_GAMES, won], 10)
    seen = LEAGUE.candidates(state, 1, 1, 10)
    assert seen.new_wins.tolist() == [0, 0, 0, 2, 0]
    assert (seen.owner.tolist(), seen.new.tolist()) == ([0, 1, 0, 1, 0], [0, 0, 0, 0, 1])
    assert not LEAGUE.candidates(close(state, [NO_GAMES] * 2, 11)[0], 1, 1, 11).new_wins.any()


def test_every_group_draws_by_the_weights_and_each_round_gets_its_share_of_live_members():
    shares = [0.3, 0.1, 0.0, 0.4, 0.2, 0.0]
    weights = 10 * jnp.array(shares)
    keys = jax.random.split(jax.random.key(0), 20_000)
    drawn = np.asarray(jax.vmap(lambda key: systematic_sample(weights, 4, key))(keys))
    for group in drawn.T:
        assert np.bincount(group, minlength=6) / len(keys) == pytest.approx(shares, abs=0.015)
    assert set(drawn.ravel()) == {0, 1, 3, 4}
    assert set((drawn < 2).sum(1)) == {1, 2}  # 1.6 of the four, to within one


THREE = dataclasses.replace(LEAGUE, teams=3, decay=1.0)


def among_three(league):
    """Side s's member 1 wins s + 1 of 10 games against slot 2 of its next rival, and 5 of 20
    against slot 0 of the other."""
    own = [10 * side + jnp.arange(2) for side in range(league.sides)]
    games = jnp.zeros((2, 10)).at[1, 2].set(10).at[1, 5].set(20)
    results = [Payoff(games.at[1, 2].set(s + 1).at[1, 5].set(5), games) for s in range(len(own))]
    return jax.jit(league.close_round)(league.init(own), own, results, 1, jax.random.key(0))[0]


def test_each_pair_of_three_teams_has_a_table_that_both_read():
    state = among_three(THREE)
    for side in range(3):
        wins, games = np.zeros((2, 5, 5))
        wins[1, 2], games[1, 2] = side + 1, 10
        wins[0, 1], games[0, 1] = 15, 20  # from the games of the next side, whose other rival it is
        np.testing.assert_array_equal(THREE.table(state, side, 0), (wins, games))
        np.testing.assert_array_equal(
            THREE.table(state, (side + 1) % 3, 1), ((games - wins).T, games.T)
        )
        assert THREE.candidates(state, side, 1, 1, rival=1).new_wins.tolist() == [5, 0, 0, 0, 0]

    cleared = state._replace(payoff=THREE.forget(state.payoff, 1, jnp.arange(5) == 1))
    assert [THREE.table(cleared, side, 0).games.sum() for side in range(3)] == [10, 20, 30]


def test_opponents_come_from_every_other_teams_archive():
    state = among_three(THREE)
    draw = jax.jit(THREE.sample_opponents, static_argnums=(1, 6))
    for rival, team in enumerate((2, 0)):
        drawn, _ = draw(state, 1, 0, (), 1, jax.random.key(0), rival)
        assert set((drawn.policy // 10).tolist()) == {team}


def test_one_population_for_three_teams_keeps_one_table():
    state = among_three(dataclasses.replace(THREE, symmetric=True))
    assert state.payoff.games.tolist()[1] == [20, 0, 10, 0, 0]
    assert state.payoff.wins[:, 1].tolist() == [15, 0, 9, 0, 0]
