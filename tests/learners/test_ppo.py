import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree

from popmarl import Box, Discrete, Observation, Team, Trainer, Trajectory, configure
from popmarl.batching import select, take
from popmarl.learners.passes import sum_over_time, values_along
from popmarl.learners.ppo import PPO, advantages
from popmarl.networks.torsos import Network
from tests.toys import HORIZON, Errand, Ticker

TIME, ENVS, AGENTS = 7, 5, 3
TEAM = Team("team", AGENTS, Box((11,)), Discrete(2), critic_view=Box((13,)))
LEARNER = PPO(
    ENVS, TIME, epochs=2, minibatches=5, network=Network(hidden=(17,)), learning_rate=0.03
)
KEY = jax.random.key(0)
STATE = LEARNER.init(TEAM, KEY)
HYPER = {name: jnp.float32(value) for name, value in LEARNER.hyperparameters.items()}


def experience(seed, axes=(TIME, ENVS, AGENTS)):
    """Random transitions that follow on from each other, with gaps and both kinds of ending."""
    random = np.random.default_rng(seed)

    def observation():
        view, wide = (random.normal(size=(*axes, n)).astype(np.float32) for n in (11, 13))
        return Observation(view, np.ones((*axes, 2), bool), np.ones(axes, bool), wide)

    now, after = observation(), observation()
    valid, last = random.random(axes) < 0.7, random.random(axes) < 0.3
    for env, agent in np.ndindex(axes[1:]):
        times = np.flatnonzero(valid[:, env, agent])
        for time, later in itertools.pairwise(times):
            if not last[time, env, agent]:
                after.critic_view[time, env, agent] = now.critic_view[later, env, agent]
    choice = LEARNER.act(TEAM, LEARNER.policy(STATE), (), now, jax.random.key(seed), False)
    reward = random.normal(size=axes).astype(np.float32)
    discount = np.float32(~(last & (random.random(axes) < 0.5)))
    steps = Trajectory(now, (), choice.action, choice.notes, reward, discount, after, last, valid)
    return jax.tree.map(jnp.asarray, steps)


@functools.partial(jax.jit, static_argnums=0)
def update(learner, steps, hyper=HYPER):
    state, diagnostics = learner.update(TEAM, learner.init(TEAM, KEY), steps, hyper, KEY)
    return ravel_pytree(state.params)[0], diagnostics


@given(decay=st.floats(0, 0.99))
def test_the_advantage_of_constant_surprises_is_a_geometric_series(decay):
    found = advantages(jnp.ones(TIME), jnp.full(TIME, decay), jnp.ones(TIME, bool))
    steps_left = np.arange(TIME, 0, -1)
    np.testing.assert_allclose(found, (1 - decay**steps_left) / (1 - decay), rtol=1e-5)


prepare = jax.jit(functools.partial(LEARNER.prepare, TEAM, STATE.params))


@given(seed=st.integers(0, 10**6), gamma=st.floats(0, 1), lam=st.floats(0, 1))
def test_value_targets_are_lambda_returns(seed, gamma, lam):
    """Sutton and Barto's forward view: a weighted mean of n-step returns, with no recursion."""
    steps = experience(seed)
    batch = prepare(steps, HYPER | {"discount": gamma, "gae_lambda": lam})
    value, after = (
        np.asarray(LEARNER.value(TEAM, STATE.params, seen))
        for seen in (steps.observation, steps.next_observation)
    )
    steps, expected = jax.device_get(steps), np.zeros(value.shape)
    for time, env, agent in np.argwhere(steps.valid):
        earned, n_step = 0.0, []
        for later in time + np.flatnonzero(steps.valid[time:, env, agent]):
            at = later, env, agent
            earned += gamma ** len(n_step) * steps.reward[at]
            n_step.append(earned + gamma ** (len(n_step) + 1) * steps.discount[at] * after[at])
            if steps.last[at]:
                break
        weights = [(1 - lam) * lam**n for n in range(len(n_step) - 1)] + [lam ** (len(n_step) - 1)]
        expected[time, env, agent] = np.dot(weights, n_step)

    valid = steps.valid
    np.testing.assert_allclose(batch.value_target[valid], expected[valid], atol=1e-4)
    gain = (expected - value)[valid]
    np.testing.assert_allclose(batch.advantage[valid], (gain - gain.mean()) / gain.std(), atol=1e-4)


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "moves"),
    [
        (1.1, 2, -2.2, True),
        (1.5, 2, -2.4, False),
        (0.5, 2, -1, True),
        (0.5, -2, 1.6, False),
        (1.5, -2, 3, True),
    ],
)
def test_the_objective_is_clipped_only_in_the_direction_of_the_advantage(
    ratio, advantage, loss, moves
):
    batch = prepare(experience(0), HYPER)
    one = take(jax.tree.map(lambda x: x[batch.valid], batch), slice(1))
    one = one._replace(
        old_log_prob=one.old_log_prob - np.log(ratio), advantage=jnp.float32([advantage])
    )
    hyper = HYPER | {"value_weight": 0.0, "entropy_weight": 0.0}
    found, gradient = jax.value_and_grad(lambda p: LEARNER.loss(TEAM, p, one, hyper)[0])(
        STATE.params
    )
    assert found == pytest.approx(loss, rel=1e-5)
    assert ravel_pytree(gradient)[0].any() == moves


def test_padding_changes_no_gradient():
    steps = experience(1)
    junk = experience(2)._replace(valid=steps.valid)
    junk = junk._replace(reward=junk.reward * 1e6, notes=junk.notes - 1e9)
    params, diagnostics = update(LEARNER, steps)
    padded_params, padded_diagnostics = update(LEARNER, select(steps.valid, steps, junk))
    assert np.array_equal(params, padded_params)
    assert diagnostics == padded_diagnostics


def test_a_rollout_without_decisions_changes_nothing_and_reports_no_data():
    steps = experience(1)
    learn = jax.jit(lambda state, steps: LEARNER.update(TEAM, state, steps, HYPER, KEY))
    moving, _ = learn(STATE, steps)
    state, diagnostics = learn(moving, steps._replace(valid=jnp.zeros_like(steps.valid)))
    assert jax.tree.all(jax.tree.map(np.array_equal, state, moving))
    assert np.isnan(list(diagnostics.values())).all()


def test_one_decision_with_one_legal_action_gives_a_finite_update():
    steps = experience(1)
    only = steps.observation._replace(legal=jax.nn.one_hot(steps.action, 2, dtype=bool))
    one = jnp.zeros_like(steps.valid).at[0, 0, 0].set(True)
    params, diagnostics = update(LEARNER, steps._replace(observation=only, valid=one))
    assert np.isfinite(params).all()
    assert diagnostics["entropy"] == 0


@pytest.mark.parametrize("name", HYPER)
def test_every_hyperparameter_changes_the_update(name):
    steps = experience(3)
    halved = update(LEARNER, steps, HYPER | {name: HYPER[name] / 2})[0]
    assert not np.allclose(halved, update(LEARNER, steps)[0], atol=1e-5)


@pytest.mark.parametrize(
    "change",
    [{"epochs": 1}, {"minibatches": 1}, {"optimizer": "rmsprop"}, {"optimizer": "muon"}],
    ids=str,
)
def test_every_fixed_setting_changes_the_update(change):
    steps = experience(3)
    changed = update(dataclasses.replace(LEARNER, **change), steps)[0]
    assert np.isfinite(changed).all()
    assert not np.allclose(changed, update(LEARNER, steps)[0], atol=1e-3)


def test_only_the_critic_takes_the_wider_view():
    shapes = jax.tree.map(np.shape, STATE.params)
    assert shapes["actor"]["params"]["torso"]["Dense_0"]["kernel"] == (11, 17)
    assert shapes["critic"]["params"]["torso"]["Dense_0"]["kernel"] == (13, 17)


def test_the_critic_runs_once_per_step_with_a_decision():
    calls = []

    def critic(seen):
        jax.debug.callback(lambda: calls.append(1))
        return seen.critic_view[..., 0]

    steps = experience(0)
    valid = jnp.ones_like(steps.valid).at[:3].set(False)
    steps = steps._replace(valid=valid, last=~valid, discount=jnp.ones(valid.shape))
    jax.block_until_ready(values_along(critic, steps))
    jax.effects_barrier()
    assert len(calls) == TIME - 3 + 1  # and once for the observation after the rollout


def test_a_sum_in_blocks_is_the_whole_sum():
    values = np.random.default_rng(0).integers(9, size=(6, 251, 1))
    valid = (values > 2) & (np.arange(6) >= 3)[:, None, None]
    found = sum_over_time(lambda part: part[0].sum(where=part[1]), (values, valid), valid)
    assert found == values[valid].sum()


def trained(env, rounds, **learner):
    settings = {"num_envs": 11, "rollout_length": 7, "epochs": 1, "minibatches": 1}
    settings |= {"network": {"hidden": [17]}, "learning_rate": 0.01}
    config = configure(env=env, population=1, learner=settings | learner)
    trainer = Trainer(config)
    state, reports = jax.lax.scan(lambda s, _: trainer.round(s), trainer.init(), length=rounds)
    params = take(state.members["player"].learner.params, 0)
    first = env.observe(env.reset(KEY))["player"]
    return config.learner.built.value(env.teams[0], params, first), reports.metrics["player"]


@pytest.mark.parametrize(("clock", "worth"), [(False, 10.0), (True, 4.0951)])
def test_the_critic_tells_a_time_limit_from_a_termination(clock, worth):
    value, metrics = trained(Ticker(clock), 1500, discount=0.9)
    assert value[0] == pytest.approx(worth, rel=0.01)
    assert (metrics["episode_return"].mean == HORIZON).all()


def test_every_ratio_is_one_in_the_first_minibatch_with_episode_ends_in_the_rollout():
    _, metrics = trained(Ticker(clock=True), 20, learning_rate=0.1, clip=1e-5)
    assert (metrics["clipped"].mean == 0).all()


def test_a_reward_that_comes_while_the_agent_is_inactive_teaches_its_last_decision():
    value, metrics = trained(Errand(), 300, rollout_length=3, discount=0.5)
    returns = metrics["episode_return"]
    assert returns.total[-20:].sum() / returns.weight[-20:].sum() > 0.95
    np.testing.assert_allclose(value, 1.0, atol=0.1)  # a wait is one transition: not 0.5³
    assert metrics["illegal"].total.sum() == 0
