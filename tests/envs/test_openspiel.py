"""OpenSpiel's games as tables, against OpenSpiel itself."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pyspiel
import pytest
from open_spiel.python.algorithms import expected_game_score, exploitability, get_all_states
from open_spiel.python.policy import Policy

from popmarl import UserError, check_env, make_env
from popmarl.envs.openspiel import tables
from popmarl.matches import solved

SHUFFLED = "goofspiel(num_cards=3,imp_info=True)"  # all move at once, and chance comes in between
GAMES = ["kuhn_poker(players=3)", "liars_dice(dice_sides=2)", SHUFFLED, "sheriff(num_rounds=1)"]


def ours(name):
    return make_env(f"openspiel/{name}")


def any_strategies(tree):
    luck = np.random.default_rng(0)
    weights = [luck.gamma(0.5, size=side.legal.shape) * side.legal for side in tree.sides]
    return [x / x.sum(-1, keepdims=True) for x in weights]


class Theirs(Policy):
    def __init__(self, game, tree, strategies):
        super().__init__(game, list(range(game.num_players())))
        by_side = zip(tree.sides, strategies, strict=True)
        self.rows = [dict(zip(side.names, own, strict=True)) for side, own in by_side]

    def action_probabilities(self, state, player_id=None):
        player = state.current_player() if player_id is None else player_id
        row = self.rows[player][state.information_state_string(player)]
        return {action: row[action] for action in state.legal_actions(player)}


@pytest.mark.parametrize("name", GAMES)
def test_values_and_nash_conv_are_openspiels(name):
    tree, game = ours(name).tree, pyspiel.load_game(name)
    strategies = any_strategies(tree)
    policy = Theirs(game, tree, strategies)
    assert tree.nash_conv(*strategies) == pytest.approx(exploitability.nash_conv(game, policy))
    everyone = policy if name == SHUFFLED else [policy] * len(strategies)
    values = expected_game_score.policy_value(game.new_initial_state(), everyone)
    assert tree.values(*strategies) == pytest.approx(values)


@pytest.mark.parametrize(("name", "published"), [("leduc_poker", 4.747222), ("blotto", 7 / 11)])
def test_random_play_has_the_known_nash_conv(name, published):
    tree = ours(name).tree
    even = (side.legal / side.legal.sum(-1, keepdims=True) for side in tree.sides)
    assert tree.nash_conv(*even) == pytest.approx(published)


@pytest.mark.parametrize("name", ["leduc_poker", SHUFFLED])
def test_views_and_masks_are_openspiels(name):
    env, states = ours(name), get_all_states.get_all_states(pyspiel.load_game(name), -1, False)
    for player, (team, side) in enumerate(zip(env.teams, env.tree.sides, strict=True)):
        seen = jax.device_get(jax.jit(jax.vmap(env.observe))(side.states)[team.name])
        places = {known: place for place, known in enumerate(side.names)}
        met = [x for x in states.values() if x.legal_actions(player)]
        assert seen.active.all()
        assert {x.information_state_string(player) for x in met} == places.keys()
        for state in met:
            place = places[state.information_state_string(player)]
            assert seen.view[place, 0].tolist() == state.information_state_tensor(player)
            assert seen.legal[place, 0].tolist() == state.legal_actions_mask(player)


@pytest.mark.parametrize("name", [SHUFFLED, "pig(winscore=4,horizon=4,diceoutcomes=3)"])
def test_played_episodes_end_as_often_as_the_tree_says(name):
    """With uneven strategies, so that an action which takes another's edge would show."""
    env, games = ours(name), 100_000
    names, tree = [team.name for team in env.teams], env.tree
    weights = [side.legal * np.arange(1, side.legal.shape[1] + 1) for side in tree.sides]
    strategies = [x / x.sum(-1, keepdims=True) for x in weights]

    def step(state, key):
        *keys, key = jax.random.split(key, 3)
        odds = (x.legal * jnp.arange(1.0, x.legal.size + 1) for x in env.observe(state).values())
        actions = map(jax.random.categorical, keys, map(jnp.log, odds))
        after = env.step(state, dict(zip(names, actions, strict=True)), key)
        return after.state, after.rewards["first"][0]

    def episode(key):
        return jax.lax.scan(step, env.reset(key), jax.random.split(key, 5))

    ends, rewards = jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), games))
    chances = tree.reach([side.plan(x) for side, x in zip(tree.sides, strategies, strict=True)])
    counts = np.bincount(ends, minlength=len(env._tables.rows))[env._tables.first_edge == 0]
    assert counts.sum() == games
    assert (np.abs(counts - games * chances) < 5 * np.sqrt(games * chances) + 1).all()
    assert rewards.sum(1).mean() == pytest.approx(tree.values(*strategies)[0], abs=0.01)


@pytest.mark.parametrize(
    ("name", "teams", "kind"),
    [
        ("kuhn_poker(players=5)", ["first", "second", "third", "fourth", "fifth"], "competitive"),
        ("tiny_hanabi", ["first", "second"], "cooperative"),
        ("matrix_pd", ["first", "second"], "mixed"),
    ],
)
def test_teams_are_seats_and_the_type_is_openspiels(name, teams, kind):
    env = ours(name)
    assert ([team.name for team in env.teams], env.game_type) == (teams, kind)


def test_an_observation_gets_a_clock():
    """When both bid nothing, OpenSpiel's tensor stays the same, though the end comes nearer."""
    name = "oshi_zumo(coins=2,size=1,horizon=3)"
    env, theirs = ours(name), pyspiel.load_game(name).new_initial_state().observation_tensor(0)
    key, nothing = jax.random.key(0), {team.name: jnp.zeros(1, int) for team in env.teams}
    state = env.reset(key)
    for clock in np.eye(3).tolist():
        assert env.observe(state)["first"].view[0].tolist() == theirs + clock
        state = env.step(state, nothing, key).state


def test_a_game_keeps_the_contract():
    check_env(ours(SHUFFLED), steps=4)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("chess", {}, "over 1,000,000 histories"),
        ("blotto(players=6)", {}, "over 1,000,000 histories"),
        ("leduc_pokr", {}, "Did you mean 'openspiel/leduc_poker'"),
        ("kuhn_poker(player=3)", {}, "Unknown parameter 'player'"),
        ("kuhn_poker", {"players": 3}, "Move env.players there"),
        ("catch", {}, "not for 2 to 8 players"),
        ("negotiation", {}, "doesn't list its chances"),
        ("efg_game(filename=a.efg)", {}, "reads a file"),
    ],
)
def test_what_cannot_be_written_out_is_refused(name, options, message):
    with pytest.raises(UserError, match=message):
        make_env(f"openspiel/{name}", **options)


def test_a_game_string_may_have_spaces():
    assert len(make_env("openspiel/kuhn_poker ( players = 3 ) ").teams) == 3


def test_the_limits_are_exact(monkeypatch):
    """Kuhn poker has 58 histories, chance's included."""
    write = functools.partial(tables.written_out, pyspiel.load_game("kuhn_poker"))
    monkeypatch.setattr(tables, "MAX_HISTORIES", 58)
    write()
    monkeypatch.setattr(tables, "MAX_NUMBERS", 100)
    with pytest.raises(UserError, match="100 numbers"):
        write()
    monkeypatch.setattr(tables, "MAX_HISTORIES", 57)
    with pytest.raises(UserError, match="57 histories"):
        write()


def test_a_player_that_forgets_has_a_written_strategy_for_every_situation():
    side = ours("liars_dice_ir(dice_sides=3)").tree.sides[0]
    assert len(solved._written(side, 1.0 * side.legal)) == len(side.names) > len(set(side.names))
