"""JAX's 64-bit mode."""

import contextlib
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import popmarl
from popmarl import Box, Discrete, Observation, Step, Team, configure
from popmarl.arrays.trees import by_name
from popmarl.config.registry import ENVS
from popmarl.envs.contract import check_shapes
from popmarl.storage import tensors
from tests.test_odd_games import QUIET, SMALL, SMALL_PPO, Oddities, through_every_stage
from tests.toys import Duel, Relay, Tug
from tests.training.playing import program_of

TINY_STEP = 1e-12  # which float32 can't add to 1


@contextlib.contextmanager
def wide(on=True):
    """For every thread, as JAX_ENABLE_X64 sets it."""
    jax.config.update("jax_enable_x64", on)
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", False)


@dataclasses.dataclass(frozen=True)
class Precise:
    """Two steps, each of which pays 1 if it has moved a float64 state at all."""

    teams = tuple(Team(name, 1, Box((1,), dtype="float64"), Discrete(2)) for name in "ab")

    def reset(self, key):
        return {"place": jnp.ones(()), "time": 0, "dice": jax.random.uniform(key, (2,))}

    def observe(self, state):
        view, legal = state["dice"][state["time"] % 2].reshape(1, 1), jnp.ones((1, 2), bool)
        return dict.fromkeys("ab", Observation(view, legal, jnp.ones(1, bool)))

    def step(self, state, actions, key):
        after = state | {"place": state["place"] + TINY_STEP, "time": state["time"] + 1}
        moved = jnp.where(after["place"] > state["place"], jnp.ones(1), 0)
        return Step(after, {"a": moved, "b": -moved}, after["time"] == 2, False)

    def scripted(self, state, key):
        return dict.fromkeys("ab", state["dice"].argmax()[None])

    def outcome(self, state):
        return jnp.where(state["place"] > 1, 1.0, 0.0)

    def statistics(self, state):
        return {"way": (state["place"] - 1) / TINY_STEP}


def types_in_a_round(**settings):
    config = configure(**settings)
    check_shapes(config.env.built)
    traced = program_of(config, own_device=True).trace_scan()
    return {name: x.dtype for name, x in by_name(traced.out_info).items()}


def test_only_the_state_of_a_users_game_is_in_64_bits():
    with wide():
        types = types_in_a_round(env=Precise, learner=SMALL_PPO, league={"symmetric": True})
    found = {name.rpartition(".episodes.")[2] for name, x in types.items() if "64" in str(x)}
    assert found == {"state.game.place", "state.game.time", "state.game.dice"}


@pytest.mark.parametrize("name", [*ENVS.built_in, "gymnax/Acrobot-v1", "jaxmarl/MPE_simple_v3"])
def test_our_games_keep_their_types(name):
    def first_state():
        return jax.eval_shape(popmarl.make_env(name).reset, jax.random.key(0))

    with wide():
        state = first_state()
    assert not [x for x in jax.tree.leaves(state) if "64" in str(x.dtype)]


def test_a_saved_state_takes_the_width_of_the_mode_that_reads_it():
    def read(stored, dtype):
        return tensors.filled({"x": jax.ShapeDtypeStruct((1,), dtype)}, lambda _: stored)["x"]

    assert read(np.array([0.5]), np.float32) == np.float32(0.5)
    assert read(np.array([-3], np.int32), np.int64) == -3
    with pytest.raises(ValueError, match="JAX_ENABLE_X64"):
        read(np.array([2**40]), np.int32)


OFF_POLICY = SMALL | {"replay": 64, "updates_per_round": 1}
PAIRS = [
    ("hide_and_seek/rooms", {"num_envs": 16, "memory": 3}, {"league": {"fixed": ["scripted"]}}),
    ("hide_and_seek/quadrant", {"name": "dqn"}, {"league": {"matchmaking": "nash"}}),
    (
        {"name": "hide_and_seek/physics", "continuous": True},
        OFF_POLICY | {"name": "ddpg", "network": "entity"},
        {"league": {"fixed": ["scripted"]}},
    ),
    ("maxatar/seaquest", {"name": "pqn"}, {"pbt": {"enabled": True}}),
    ("classic/pendulum", OFF_POLICY | {"name": "ddpg", "policy_delay": 2}, {}),
    ("gymnax/Acrobot-v1", OFF_POLICY | {"name": "sac"}, {}),
    ("jaxmarl/HeuristicEnemySMAX", SMALL_PPO, {}),
    ("jaxmarl/overcooked", SMALL | {"name": "actor_critic"}, {}),
    (Duel, SMALL_PPO, {"league": {"matchmaking": "alphastar"}, "population": 4}),
    (Tug, SMALL_PPO | {"name": "magnetic_ppo"}, {}),
    ("openspiel/kuhn_poker", SMALL_PPO, {"league": {"matchmaking": "psro"}}),
    (Relay, OFF_POLICY | {"name": "dqn", "n_step": 2}, {}),
    (Tug, OFF_POLICY | {"name": "sac"}, {"teams": {"left": {"frozen": True}}}),
]


@pytest.mark.slow
@pytest.mark.parametrize("tuning", ["cpu", "gpu"])
@pytest.mark.parametrize(("env", "learner", "rest"), PAIRS, ids=[str(pair[0]) for pair in PAIRS])
def test_every_kind_of_game_and_learner_traces_a_round(env, learner, rest, tuning):
    with wide():
        types = types_in_a_round(env=env, learner=learner, tuning=tuning, **rest)
    assert not [n for n, x in types.items() if "64" in str(x) and ".episodes.state" not in n]


@pytest.mark.slow
def test_our_own_game_gives_the_same_run_in_either_mode(tmp_path):
    def trained(on):
        with wide(on):
            config = configure("kuhn-poker", steps=1024, population=1, **QUIET)
            run = popmarl.train(config, tmp_path / str(on))
            return run.policy("first", 0).params, run.evaluate(episodes=8), run.league(episodes=4)

    (params, scores, _), (expected, expected_scores, _) = trained(True), trained(False)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-6), params, expected)
    assert scores == expected_scores


@pytest.mark.slow
@pytest.mark.parametrize("tuning", ["cpu", "gpu"])
def test_a_float64_game_keeps_its_precision_and_its_run_opens_in_either_mode(tuning, tmp_path):
    settings = {"learner": SMALL_PPO, "tuning": tuning, "league": {"fixed": ["scripted"]}}
    with wide():
        run = through_every_stage(Precise, tmp_path, **settings)
        assert [row["episode_return"] for row in run.metrics()] == [2, -2]
        assert run.evaluate(episodes=2)["stats"]["way"] == pytest.approx(2, rel=1e-3)
        assert run.rollout()[0].states["place"].dtype == "float64"
        assert run.league(episodes=2)
        action = popmarl.load_policy(tmp_path / "0.safetensors").act(np.ones(1), jax.random.key(0))
    assert (
        popmarl.load_policy(tmp_path / "0.safetensors").act(np.ones(1), jax.random.key(0)) == action
    )
    assert popmarl.load(run.path, env=Precise).resume(steps=24).steps == 24
    with wide():
        assert popmarl.load(run.path, env=Precise).resume(steps=36).steps == 36


@pytest.mark.slow
def test_a_game_full_of_oddities_works_too(tmp_path):
    with wide():
        run = through_every_stage(Oddities, tmp_path, learner=SMALL_PPO)
        assert run.evaluate(episodes=2)["stats"]["a.b/c"] == 7
