import functools

import jax
import jax.numpy as jnp
import numpy as np
import pyspiel
import pytest
from hypothesis import given
from hypothesis import strategies as st
from open_spiel.python.algorithms import expected_game_score, exploitability
from open_spiel.python.policy import TabularPolicy

from popmarl import check_env, make_env
from popmarl.arrays.trees import take
from popmarl.envs.random_side import RandomSide

SEEDS = st.integers(0, 2**32 - 1)
POKERS = {  # ours, OpenSpiel's, and the published NashConv of uniform play
    "kuhn": ({"name": "games/kuhn_poker"}, "kuhn_poker", 11 / 12),
    "kuhn for three": ({"name": "games/kuhn_poker", "players": 3}, "kuhn_poker(players=3)", 2.0625),
    "leduc": ({"name": "games/leduc_poker"}, "leduc_poker", 4.747222),
}


@functools.cache
def tree_of(poker):
    return make_env(POKERS[poker][0]).tree


def kuhn():
    return tree_of("kuhn")


def value(first, second):
    return kuhn().values(first, second)[0]


def over_legal(tree, weights):
    found = [weights(side) * side.legal for side in tree.sides]
    return [x / x.sum(-1, keepdims=True) for x in found]


@pytest.mark.parametrize("poker", POKERS)
def test_uniform_play_has_the_published_nash_conv(poker):
    uniform = over_legal(tree_of(poker), lambda side: 1)
    assert tree_of(poker).nash_conv(*uniform) == pytest.approx(POKERS[poker][2])


@pytest.mark.parametrize("poker", POKERS)
def test_information_states_legal_actions_values_and_nash_conv_agree_with_openspiel(poker):
    tree, game, rng = tree_of(poker), pyspiel.load_game(POKERS[poker][1]), np.random.default_rng(0)
    strategies = over_legal(tree, lambda x: rng.gamma(0.5, size=x.legal.shape))
    policy, names = TabularPolicy(game), set()
    for side, strategy in zip(tree.sides, strategies, strict=True):
        for name, legal, row in zip(side.names, side.legal, strategy, strict=True):
            assert np.array_equal(policy.policy_for_key(name) > 0, legal)
            policy.policy_for_key(name)[:] = row
            names.add(name)
    assert names == policy.state_lookup.keys()
    assert tree.nash_conv(*strategies) == pytest.approx(exploitability.nash_conv(game, policy))
    theirs = expected_game_score.policy_value(game.new_initial_state(), [policy] * len(strategies))
    assert tree.values(*strategies) == pytest.approx(theirs)


def test_a_leduc_view_tells_all_but_suits_apart_and_hides_the_unseen_cards():
    env, deals = make_env("games/leduc_poker"), make_env("games/leduc_poker").deals().cards
    for side, (team, decisions) in enumerate(zip(env.teams, tree_of("leduc").sides, strict=True)):
        states = decisions.states

        @jax.jit
        @functools.partial(jax.vmap, in_axes=(0, None))
        @functools.partial(jax.vmap, in_axes=(None, 0))
        def view(state, cards, name=team.name):
            return env.observe(state._replace(cards=cards))[name].view[0]

        views, distinct = np.asarray(view(states, deals)), set()
        for name, cards, by_deal in zip(decisions.names, states.cards, views, strict=True):
            known = [side, 2] if "Public" in name else [side]
            alike = (deals[:, known] == cards[known]).all(1)
            (only,) = {row.tobytes() for row in by_deal[alike]}
            distinct.add(only)
        assert len(distinct) == 288 // 2  # the game's size, with suits left out


def test_a_policy_that_never_reaches_a_situation_has_no_say_there():
    passes, bets = np.tile([1.0, 0], (6, 1)), np.tile([0, 1.0], (6, 1))
    side = kuhn().sides[0]
    mixed = side.mixed(np.stack([passes, bets]), np.array([0.25, 0.75]))
    for name, row in zip(side.names, mixed, strict=True):
        assert row.tolist() == ([1, 0] if name.endswith("pb") else [0.25, 0.75])


@given(SEEDS)
def test_a_mixture_earns_what_drawing_one_policy_per_episode_does(seed):
    rng = np.random.default_rng(seed)
    (*policies, rival), weights = rng.dirichlet([0.5, 0.5], (4, 6)), rng.dirichlet([1] * 3)
    mixed = kuhn().sides[0].mixed(np.stack(policies), weights)
    assert value(mixed, rival) == pytest.approx(weights @ [value(p, rival) for p in policies])


def test_a_players_view_tells_its_situations_apart_and_hides_the_other_card():
    env = make_env("games/kuhn_poker")
    for side, (team, decisions) in enumerate(zip(env.teams, kuhn().sides, strict=True)):
        views = set()
        for state in (take(decisions.states, place) for place in range(6)):
            cards = state.cards.copy()
            cards[1 - side] = 3 - cards.sum()
            states = (state, state._replace(cards=cards))
            (view,) = {tuple(env.observe(x)[team.name].view[0].tolist()) for x in states}
            views.add(view)
        assert len(views) == 6


def test_the_outcome_is_the_return_mapped_linearly():
    for poker, least, most in (("kuhn", -2, 2), ("kuhn for three", -2, 4), ("leduc", -13, 13)):
        _, returns, outcomes, _ = tree_of(poker).endings
        returns = returns[:, 0] if outcomes.ndim == 1 else returns
        assert (returns.min(), returns.max()) == (least, most)
        np.testing.assert_allclose(outcomes, (returns - least) / (most - least), atol=1e-6)
    payoffs = np.array([[3.0, -1, 7], [0, 9, 2]])
    tree = make_env("games/matrix", payoffs=payoffs).tree
    np.testing.assert_allclose(tree.endings.returns[:, 0], payoffs.ravel())
    np.testing.assert_allclose(tree.endings.outcomes, (payoffs.ravel() + 1) / 10, atol=1e-7)
    assert tree.nash_conv(np.array([[1.0, 0]]), np.array([[0, 0, 1.0]])) == 7 + 1


def test_the_default_matrix_has_the_stated_equilibrium():
    equilibrium = np.array([[1, 10, 5]]) / 16
    assert make_env("games/matrix").tree.nash_conv(equilibrium, equilibrium) == 0


def test_in_either_seat_a_team_gets_its_own_view_reward_and_outcome():
    env = RandomSide(make_env("games/kuhn_poker"))
    check_env(env)

    def episode(key):
        state, starts = env.reset(key), env.observe(env.reset(key))["first"].active[0]
        for _ in range(3):  # the first team always bets, and the second always folds
            step = env.step(state, {"first": jnp.ones(1, int), "second": jnp.zeros(1, int)}, key)
            state = step.state
        return starts, step.rewards["first"][0], env.outcome(state)

    starts, rewards, outcomes = jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), 999))
    assert starts.mean() == pytest.approx(0.5, abs=0.06)
    assert set(zip(rewards.tolist(), outcomes.tolist(), strict=True)) == {(1, 0.75)}


def test_one_of_three_teams_sits_in_every_seat_and_gets_that_seats_results():
    env = RandomSide(make_env("games/kuhn_poker", players=3))

    def episode(key):
        def advance(game, _):  # the first team always bets, and the others always fold
            actions = {x.name: jnp.full(1, int(x.name == "first")) for x in env.teams}
            step = env.step(game, actions, key)
            return step.state, (env.observe(game)["first"].active[0], step.rewards["first"][0])

        state, (active, rewards) = jax.lax.scan(advance, env.reset(key), length=5)
        return active.argmax(), rewards[-1], env.outcome(state)["first"]

    seats, rewards, outcomes = jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), 999))
    assert np.bincount(seats) / 999 == pytest.approx([1 / 3] * 3, abs=0.05)
    assert (set(rewards.tolist()), outcomes.tolist()) == ({2}, pytest.approx([4 / 6] * 999))
