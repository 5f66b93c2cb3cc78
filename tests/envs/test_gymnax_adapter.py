import importlib.metadata
import sys

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments.environment import EnvParams

from popmarl import Box, UserError, check_env, configure, evaluate, load, make_env, train
from popmarl.envs.contract import check_shapes, check_teams
from popmarl.envs.gymnax_adapter import Gymnax
from popmarl.spaces.teams import random_action

KEYS = jax.random.split(jax.random.key(0), 30)
NEEDS_A_DOWNLOAD = {"MNISTBandit-bsuite"}
ONE_STEP = {"SimpleBandit-bsuite", *NEEDS_A_DOWNLOAD}
SHOW_A_CLOCK = {"DiscountingChain-bsuite", "MetaMaze-misc", "PointRobot-misc"}
SHOW_A_CLOCK |= {"BernoulliBandit-misc", "GaussianBandit-misc"}


@pytest.mark.parametrize("name", sorted(set(gymnax.registered_envs) - NEEDS_A_DOWNLOAD))
def test_every_id_has_the_shapes_of_the_contract(name):
    if (name, importlib.metadata.version("gymnax")) == ("SimpleBandit-bsuite", "0.0.9"):
        with pytest.raises(UserError, match="Try a newer gymnax"):  # it mixes up its state's fields
            make_env(f"gymnax/{name}")
        return
    env = make_env(f"gymnax/{name}")
    check_teams(env)
    check_shapes(env)


@pytest.mark.parametrize("name", ["Catch-bsuite", "Reacher-misc"])
def test_games_with_either_kind_of_action_keep_the_whole_contract(name):
    check_env(make_env(f"gymnax/{name}"))


def history(env, action):
    def advance(state, key):
        step = env.step(state, {"player": jnp.asarray([action])}, key)
        return step.state, (env.observe(step.state)["player"].view[0], step)

    return jax.lax.scan(advance, env.reset(KEYS[0]), KEYS)[1]


@pytest.mark.parametrize(("name", "action"), [("Pendulum-v1", [1.5]), ("UmbrellaChain-bsuite", 1)])
def test_views_and_rewards_are_gymnaxs_own_on_the_same_keys(name, action):
    theirs, params = gymnax.make(name)

    def advance(state, key):
        view, state, reward, *_ = theirs.step_env(key, state, jnp.asarray(action), params)
        return state, (view, reward)

    views, rewards = jax.lax.scan(advance, theirs.reset_env(KEYS[0], params)[1], KEYS)[1]
    found, steps = history(make_env(f"gymnax/{name}"), action)
    np.testing.assert_allclose(found, views, rtol=1e-6)
    np.testing.assert_allclose(steps.rewards["player"][:, 0], rewards, rtol=1e-6)


def test_a_time_limit_is_told_from_a_termination():
    _, steps = history(make_env("gymnax/CartPole-v1"), 1)
    fall = int(steps.terminated.argmax())
    assert 5 < fall < 15
    assert not steps.truncated.any()

    views, steps = history(make_env("gymnax/CartPole-v1", max_steps_in_episode=3), 1)
    assert (steps.truncated[:3].tolist(), steps.terminated[:3].any()) == ([0, 0, 1], False)
    assert views[2, 1] > 0.5  # the cart's speed after three pushes, not after a reset

    _, steps = history(make_env("gymnax/CartPole-v1", max_steps_in_episode=fall + 1), 1)
    assert (steps.terminated[fall], steps.truncated[fall]) == (True, False)


def ends(name, steps, **options):
    """Of some games of random moves: terminated and truncated, [game, step]."""
    env = make_env(f"gymnax/{name}", **options)

    def advance(state, key):
        action = random_action(env.teams[0].actions, env.observe(state)["player"], key)
        step = env.step(state, {"player": action}, key)
        return step.state, (step.terminated, step.truncated)

    def game(key):
        return jax.lax.scan(advance, env.reset(key), jax.random.split(key, steps))[1]

    return jax.device_get(jax.jit(jax.vmap(game))(KEYS))


@pytest.mark.parametrize("name", sorted(SHOW_A_CLOCK))
def test_a_game_that_shows_its_clock_terminates_at_its_time_limit(name):
    env, key = make_env(f"gymnax/{name}", max_steps_in_episode=1), KEYS[0]

    def ends():
        state = env.reset(key)
        action = random_action(env.teams[0].actions, env.observe(state)["player"], key)
        return env.step(state, {"player": action}, key)[2:]

    assert list(map(bool, jax.jit(ends)())) == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(gymnax.registered_envs) - ONE_STEP - SHOW_A_CLOCK))
def test_in_every_other_game_the_time_limit_and_nothing_else_is_a_truncation(name):
    terminated, truncated = ends(name, 9, max_steps_in_episode=1000)
    assert not truncated.any()
    going = terminated.cumsum(1) - terminated == 0
    for limit in (2, 9):
        ended, cut = ends(name, 9, max_steps_in_episode=limit)
        played = going & (np.arange(9) < limit)
        assert np.array_equal(ended[played], terminated[played])
        assert np.array_equal(cut[played], (~terminated & (np.arange(9) == limit - 1))[played])


class Remembering:
    """A game of gymnax before version 1 that keeps `done` in its state. It never terminates."""

    def action_space(self, params):
        return gymnax.environments.spaces.Discrete(2)

    def reset_env(self, key, params):
        return jnp.zeros(1), (0, False)

    def step_env(self, key, state, action, params):
        done = self.is_terminal((state[0] + 1, state[1]), params)
        return jnp.zeros(1), (state[0] + 1, done), 0.0, done, {}

    def is_terminal(self, state, params):
        return state[1] | (state[0] >= params.max_steps_in_episode)


def test_a_time_limit_that_an_older_game_keeps_in_its_state_is_still_a_truncation():
    _, steps = history(Gymnax(Remembering(), EnvParams(max_steps_in_episode=2)), 0)
    assert (steps.truncated[:2].tolist(), steps.terminated[:2].any()) == ([0, 1], False)


def test_options_reach_the_constructor_and_the_parameters():
    assert make_env("gymnax/Catch-bsuite", rows=7).teams[0].view.shape == (7, 5)
    assert make_env("gymnax/Pendulum-v1", max_torque=3.0).teams[0].actions == Box((1,), (-3,), (3,))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gymnax/Cartpole-v1", {}, "Did you mean 'gymnax/CartPole-v1'"),
        ("gymnax/CartPole-v1", {"gravitas": 1}, "Did you mean 'env.gravity'"),
        ("gymnax/CartPole-v1", {"gravity": "low"}, "can't use {'gravity': 'low'}"),
        ("gymnax/CartPole-v1", {"max_steps_in_episode": -1}, "a whole number from 1 to"),
        ("gymnax/Catch-bsuite", {"rows": 0}, "can't use {'rows': 0}"),
        ("gymnax/Catch-bsuite", {"rows": "many"}, "can't use {'rows': 'many'}"),
    ],
)
def test_mistakes_get_a_message(name, options, message):
    with pytest.raises(UserError, match=message):
        make_env(name, **options)


def test_a_fault_in_the_librarys_own_code_gets_no_advice_meant_for_its_authors(monkeypatch):
    game = type(gymnax.make("CartPole-v1")[0])
    monkeypatch.setattr(game, "is_truncated", lambda self, state, _: bool(state.x), raising=False)
    with pytest.raises(UserError, match=r"own CartPole-v1 fails: .*boolean conversion") as refusal:
        make_env("gymnax/CartPole-v1")
    assert "jnp.where" not in str(refusal.value)


def test_without_gymnax_the_message_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(UserError, match=r'pip install "\.\[gymnax\]"'):
        make_env("gymnax/CartPole-v1")


@pytest.mark.slow
def test_a_gymnax_game_trains_and_its_run_opens(tmp_path):
    learner = {"num_envs": 16, "rollout_length": 16, "learning_rate": 3e-3, "minibatches": 2}
    train(configure(env="gymnax/Catch-bsuite", learner=learner, steps=40_000), tmp_path)
    assert load(tmp_path).evaluate()["teams"]["player"]["return_mean"] > 0.8
    assert evaluate("gymnax/Catch-bsuite")["teams"]["player"]["return_mean"] < -0.4
