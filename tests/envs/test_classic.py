import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from popmarl import make_env

KEY = jax.random.key(0)
PEERS = {"classic/cartpole": "CartPole-v1", "classic/pendulum": "Pendulum-v1"}


def balancing(view, _):
    return int(view @ [0.1, 0.5, 3, 1] > 0)


PLAYERS = [
    ("classic/cartpole", lambda _, random: int(random.integers(2)), "terminated"),
    ("classic/cartpole", lambda view, _: int(view @ [0, 0, 3, 1] > 0.15), "terminated"),  # drifts
    ("classic/cartpole", balancing, "truncated"),
    ("classic/pendulum", lambda _, random: random.uniform(-3, 3, 1).astype("f"), "truncated"),
    ("classic/pendulum", lambda view, _: 2 * np.sign(view[2:]), "truncated"),  # to top speed
]


@pytest.mark.parametrize(("name", "player", "ending"), PLAYERS)
def test_trajectories_follow_gymnasiums(name, player, ending):
    ours, theirs = make_env(name), gymnasium.make(PEERS[name])
    advance = jax.jit(lambda state, action: ours.step(state, {"player": action[None]}, KEY))
    observe = jax.jit(lambda state: ours.observe(state)["player"].view[0])
    for seed in range(3):
        random, (view, _), state = np.random.default_rng(seed), theirs.reset(seed=seed), None
        step, ended, time = None, False, 0
        while not ended:
            if time % 20 == 0:  # an upright pole doubles any rounding error every few steps
                state = type(ours.reset(KEY))(*jnp.float32(theirs.unwrapped.state), jnp.int32(time))
            action = player(view, random)
            view, reward, terminated, truncated, _ = theirs.step(action)
            step, ended, time = (
                advance(state, jnp.asarray(action)),
                terminated or truncated,
                time + 1,
            )
            state = step.state
            np.testing.assert_allclose(observe(state), view, atol=1e-3)
            assert step.rewards["player"][0] == pytest.approx(reward, abs=1e-3)
            assert (step.terminated, step.truncated) == (terminated, truncated)
        assert getattr(step, ending)


@pytest.mark.parametrize("name", PEERS)
def test_episodes_start_as_gymnasiums_do(name):
    ours, theirs = make_env(name), gymnasium.make(PEERS[name])
    keys = jax.random.split(KEY, 2000)
    views = jax.vmap(lambda key: ours.observe(ours.reset(key))["player"].view[0])(keys)
    expected = np.array([theirs.reset(seed=seed)[0] for seed in range(2000)])
    assert stats.ks_2samp(np.asarray(views), expected).pvalue.min() > 1e-4


@pytest.mark.parametrize("name", PEERS)
def test_max_steps_moves_the_time_limit(name):
    env = make_env(name, max_steps=1)
    action = jnp.zeros((1, 1)) if "pendulum" in name else jnp.zeros(1, int)
    assert env.step(env.reset(KEY), {"player": action}, KEY).truncated
