import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pettingzoo
import pyspiel
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test

import popmarl
from popmarl import Box, MultiDiscrete, Observation, Step, Team, UserError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the checkers' advice on style
KEY = jax.random.PRNGKey(0)


class Tally:
    """Each agent earns its action. The guests wait a step, and the second leaves after two."""

    game_type = "mixed"
    teams = (
        Team("host", 1, Box((1,), 0, 9), Box((1,), -1, 1)),
        Team("guests", 2, {"time": Box((1,), dtype="uint8")}, MultiDiscrete((3, 2))),
    )

    def reset(self, key):
        return jnp.int32(0)

    def observe(self, time):
        legal, active = (
            jnp.array([[0, 1, 1, 1, 1]] * 2, bool),
            (time > 0) & ~self.retired(time)["guests"],
        )
        return {
            "host": Observation(jnp.full((1, 1), time, jnp.float32), None, jnp.ones(1, bool)),
            "guests": Observation({"time": jnp.full((2, 1), time, jnp.uint8)}, legal, active),
        }

    def retired(self, time):
        return {"host": jnp.zeros(1, bool), "guests": jnp.array([False, time >= 2])}

    def step(self, time, actions, key):
        rewards = {
            "host": actions["host"][:, 0],
            "guests": actions["guests"] @ jnp.array([10.0, 1]),
        }
        return Step(time + 1, rewards, jnp.bool(False), time == 2)

    def statistics(self, time):
        return {"length": time}


ACTIONS = {"host_0": np.float32([7]), "guests_0": np.array([2, 1]), "guests_1": np.array([0, 1])}
# The host's is clipped, an idle guest takes its first legal action, and so does an illegal part.
EARNED = [[1, 10, 10], [1, 21, 11], [1, 21, 10]]


def test_in_parallel_the_rewards_masks_and_endings_are_the_games():
    env = popmarl.to_pettingzoo(Tally)
    _, infos = env.reset()
    assert [x["active"] for x in infos.values()] == [True, False, False]
    assert [x.tolist() for x in infos["guests_0"]["action_mask"]] == [[0, 1, 1], [1, 1]]
    steps = [env.step(ACTIONS) for _ in EARNED]
    assert [list(step[1].values()) for step in steps] == EARNED
    views, _, terminated, truncated, infos = steps[-1]
    assert (list(terminated.values()), list(truncated.values())) == ([0, 0, 1], [1, 1, 0])
    assert (views["guests_1"]["time"], infos["host_0"]["length"], env.agents) == (3, 3, [])
    assert not any(x for step in steps[:2] for ends in step[2:4] for x in ends.values())


def test_in_turns_only_active_agents_are_asked_and_no_reward_is_lost():
    env, asked, earned = popmarl.to_pettingzoo(Tally, turns=True), [], dict.fromkeys(ACTIONS, 0)
    env.reset()
    for agent in env.agent_iter():
        _, reward, terminated, truncated, _ = env.last()
        earned[agent] += reward
        asked += [agent[0] + agent[-1]] * (not (terminated or truncated))
        env.step(None if terminated or truncated else ACTIONS[agent])
    assert asked == ["h0", "h0", "g0", "g1", "h0", "g0"]
    assert list(earned.values()) == np.sum(EARNED, 0).tolist()


def test_jaxmarls_own_wrapper_counts_the_same_returns_and_the_game_starts_again():
    env = popmarl.to_jaxmarl(Tally)
    from jaxmarl.wrappers.baselines import LogWrapper

    def play(key, env=LogWrapper(env)):  # noqa: B008
        def step(state, _):
            views, state, _, dones, info = env.step(key, state, ACTIONS)
            return state, (views["host_0"][0], dones["guests_1"], dones["__all__"], info)

        return jax.lax.scan(step, env.reset(key)[1], length=3)[1]

    times, left, over, info = jax.tree.map(lambda x: x[1], jax.vmap(play)(jax.random.split(KEY)))
    assert (times.tolist(), left.tolist(), over.tolist()) == ([1, 2, 0], [0, 1, 1], [0, 0, 1])
    assert info["returned_episode_returns"][-1].tolist() == np.sum(EARNED, 0).tolist()
    assert info["truncated"].tolist() == [[0, 0, 0], [0, 0, 0], [1, 1, 0]]
    assert env.agent_classes == {"host": ["host_0"], "guests": ["guests_0", "guests_1"]}


def test_in_jaxmarl_a_player_who_is_not_on_turn_has_one_action():
    env = popmarl.to_jaxmarl("games/kuhn_poker")
    views, state = env.reset(KEY)
    assert [x.tolist() for x in env.get_avail_actions(state).values()] == [[1, 1], [1, 0]]
    assert env.observation_space("first_0").contains(views["first_0"])


@pytest.mark.parametrize(
    "name", ["classic/pendulum", pytest.param("maxatar/breakout", marks=pytest.mark.promise)]
)
def test_gymnasiums_checker_passes(name):
    env = popmarl.to_gymnasium(name, render_mode="rgb_array")
    check_env(env)
    assert env.render().shape[2] == 3


def test_cartpole_moves_as_gymnasiums_own_does():
    ours, theirs = popmarl.to_gymnasium("classic/cartpole"), gymnasium.make("CartPole-v1")
    theirs.reset()
    theirs.unwrapped.state, over = ours.reset(seed=1)[0], False
    while not over:
        found, expected = ours.step(1), theirs.step(1)
        np.testing.assert_allclose(found[0], expected[0], atol=1e-5)
        assert found[1:4] == expected[1:4]
        over = found[2]
    assert len({ours.reset(seed=x)[0][0] for x in (1, 1, None, None, 2)}) == 4


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("pgx/kuhn_poker", pettingzoo.AECEnv),
        ("games/two_step", pettingzoo.ParallelEnv),
        pytest.param("pgx/tic_tac_toe", pettingzoo.AECEnv, marks=pytest.mark.promise),
        pytest.param("hide_and_seek/quadrant", pettingzoo.ParallelEnv, marks=pytest.mark.promise),
        pytest.param("hide_and_seek/physics", pettingzoo.ParallelEnv, marks=pytest.mark.slow),
    ],
)
def test_pettingzoos_own_tests_pass(name, kind):
    env = popmarl.to_pettingzoo(name)
    assert isinstance(env, kind)
    in_turns = kind is pettingzoo.AECEnv
    (api_test if in_turns else parallel_api_test)(env, 100)
    (seed_test if in_turns else parallel_seed_test)(lambda: popmarl.to_pettingzoo(name), 50)


@pytest.mark.parametrize(
    ("misuse", "said"),
    [
        (lambda env: popmarl.to_gymnasium(Tally), "this has 3. Use to_pettingzoo"),
        (lambda env: popmarl.to_pettingzoo(Tally, render_mode="human"), "can be None, and not"),
        (lambda env: env.step(ACTIONS | {"host": 0}), "no agent 'host'"),
        (lambda env: env.step({}), "host_0 needs an action"),
        (lambda env: env.step(ACTIONS | {"host_0": [np.nan]}), "host_0 needs an action"),
        (lambda env: [env.step(ACTIONS | {"guests_0": [3, 0]}) for _ in "12"], "guests_0 needs"),
        (lambda env: [env.step(ACTIONS) for _ in "1234"], "Call reset first"),
    ],
)
def test_misuse_is_named(misuse, said):
    env = popmarl.to_pettingzoo(Tally)
    env.reset()
    with pytest.raises(UserError, match=said):
        misuse(env)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: gymnasium.make("CartPole-v1"), "Gymnasium's.*gymnax/NAME"),
        (pettingzoo.ParallelEnv, "PettingZoo's.*porting.md"),
        (lambda: pyspiel.load_game("kuhn_poker"), "OpenSpiel's.*openspiel/kuhn_poker"),
    ],
)
def test_a_game_that_is_not_jax_is_told_where_to_go(make, said):
    for use in (lambda: popmarl.configure(env=make()), lambda: popmarl.check_env(make())):
        with pytest.raises(UserError, match=said):
            use()
