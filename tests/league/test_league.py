import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from popmarl.league.league import League, Opponent
from popmarl.league.matchmaking import Latest, Pfsp, Uniform
from popmarl.league.payoff import Payoff

DRAWS = 40_000
LEAGUE = League(Pfsp(), 2, snapshots=3, snapshot_rounds=5, groups=DRAWS, decay=0.5)
NO_GAMES = Payoff(jnp.zeros((2, 5)), jnp.zeros((2, 5)))


def policies(now):
    """A policy is a number that tells its round, side and member."""
    return [100 * now + 10 * side + jnp.arange(2) for side in (0, 1)]


def after(rounds, league=LEAGUE):
    nothing = jax.tree.map(lambda x: jnp.zeros((2, league.slots)), NO_GAMES)

    def close(state, now):
        return league.close_round(state, policies(now), [nothing] * 2, now)

    return jax.lax.scan(close, league.init(policies(0)), jnp.arange(1, rounds + 1))


def test_members_take_turns_to_be_snapshotted_at_the_interval():
    state, snapshots = after(12)
    assert np.flatnonzero(snapshots.taken).tolist() == [4, 9]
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
    state, _ = LEAGUE.close_round(after(0)[0], policies(1), [first, second], jnp.int32(1))
    expected = np.full((5, 5), 0.5)
    expected[:3, 1] = [6.5 / 10, 0.5 / 3, 0.5 / 3]
    np.testing.assert_allclose(state.payoff.win_rate, expected)
    np.testing.assert_allclose(state.payoff.seen_by(1).win_rate, 1 - expected.T, rtol=1e-6)


def test_live_entries_decay_and_an_overwritten_slot_is_cleared():
    full = after(14)[0]._replace(payoff=Payoff(jnp.ones((5, 5)), jnp.full((5, 5), 4.0)))
    state, taken = LEAGUE.close_round(full, policies(15), [NO_GAMES] * 2, jnp.int32(15))
    assert taken.slots.tolist() == [3, 3]
    expected = np.full((5, 5), 2.0)
    expected[2:, 2:], expected[3], expected[:, 3] = 4, 0, 0
    assert np.array_equal(state.payoff.games, expected)
    assert np.array_equal(state.payoff.wins, expected / 4)


def test_a_result_against_an_overwritten_snapshot_is_dropped():
    met = Opponent((), slot=jnp.array([0, 3, 4, 4]), born=jnp.array([0, 5, 10, 10]))
    results = Payoff(jnp.array([1.0, 1, 1, 2]), jnp.array([2.0, 3, 4, 5]))
    assert LEAGUE.credit(after(14)[0], 0, met, results).games.tolist() == [2, 0, 0, 3, 9]
    assert LEAGUE.credit(after(15)[0], 0, met, results).games.tolist() == [2, 0, 0, 0, 9]


class Oldest(Latest):
    def weigh(self, state, candidates):
        return candidates.age * candidates.member, state


X = np.array([0.1, 0.5, 0.7, 0.8])  # the win rates against the four filled slots


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    ("matchmaker", "member", "weights"),
    [
        (Latest(), 1, [1, 1, 0, 0]),
        (Uniform(), 1, [1, 1, 1, 1]),
        (Pfsp(live_share=0.5), 0, [3, 3, 1, 1]),
        (Pfsp("hard"), 1, (1 - X) ** 2),
        (Pfsp("even"), 1, X * (1 - X)),
        (Pfsp("hard"), 0, [1, 1, 1, 1]),  # this member has met nobody
        (Oldest(), 1, [0, 0, 7, 2]),
        (Oldest(), 0, [1, 1, 1, 1]),  # no weight anywhere
    ],
)
def test_opponents_are_drawn_as_the_formula_says(side, matchmaker, member, weights):
    wins, games = jnp.zeros((5, 5)).at[1, :4].set(1e6 * X), jnp.zeros((5, 5)).at[1, :4].set(1e6)
    state = after(7)[0]._replace(payoff=Payoff(wins, games).seen_by(side))
    league = dataclasses.replace(LEAGUE, matchmaker=matchmaker)
    drawn, _ = league.draw(state, side, jnp.int32(member), (), jnp.int32(7), jax.random.key(0))
    expected = np.append(weights, 0) / np.sum(weights)
    counts = np.bincount(drawn.slot, minlength=5)
    assert (abs(counts - DRAWS * expected) <= 4 * np.sqrt(DRAWS * expected)).all()
    assert np.array_equal(drawn.policy, state.archives[1 - side].policies[drawn.slot])
