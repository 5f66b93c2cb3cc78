"""Every learner, through the whole trainer, against the values in `probes.py`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from popmarl import Trainer, configure
from popmarl.arrays.trees import take
from tests.learners.probes import (
    CHOICE,
    DISCOUNT,
    ERRAND,
    GOOD,
    GOOD_NUMBER,
    WORTH,
    Probe,
    Recall,
)

pytestmark = pytest.mark.promise

KEY = jax.random.key(0)
SHARED = {"discount": DISCOUNT, "schedule": "linear", "network": {"hidden": [31]}, "num_envs": 7}
REPLAYED = {"rollout_length": 3, "updates_per_round": 50, "batch_size": 53, "replay": 1999}
REPLAYED |= {"learning_starts": 100, "learning_rate": 0.01}
SOFT = REPLAYED | {"target_rate": 0.1}
DQN = REPLAYED | {"target_every": 100, "epsilon_steps": 5000}
ON_POLICY = {"rollout_length": 11, "epochs": 1, "minibatches": 1, "learning_rate": 0.02}


def ppo_value(learner, team, state, seen):
    return learner.value(team, state, seen, None)


def best_q(learner, team, state, seen):
    return learner.q(team, state.weights.params, seen).max(-1, where=seen.legal, initial=-np.inf)


def ddpg_value(learner, team, state, seen):
    actor, critics = state.networks[:2]
    return learner.q(team, critics.params, seen, learner.mu(team, actor.params, seen))


def sac_value(learner, team, state, seen):
    actor, critics = state.networks[:2]
    return learner.q_and_entropy(team, actor.params, critics.params, seen, KEY)[0]


def online_value(learner, team, state, seen):
    return learner.value(team, state.weights.params, seen)


def mmd_value(learner, team, state, seen):
    return learner.values(team, state.weights.params, seen)[1]


def pqn_value(learner, team, state, seen):
    return learner.q(team, state.weights.params, seen, ())[0].max(-1)


TD3 = {"twin_critics": True, "policy_delay": 2, "target_noise": 0.05}
# With so little entropy asked for, the soft values are the plain ones.
COLD = {"entropy_share": 0.0, "entropy_per_number": -4.0, "first_temperature": 0.01}
ONLINE = {"updates_per_round": 150, "learning_rate": 0.01}
CASES = {
    "dqn": ("dqn", False, DQN, best_q),
    "dqn with options": (
        "dqn",
        False,
        DQN | {"double": True, "dueling": True, "n_step": 3},
        best_q,
    ),
    "pqn": ("pqn", False, ON_POLICY | {"epsilon_steps": 5000, "final_epsilon": 0.01}, pqn_value),
    "ddpg": ("ddpg", True, SOFT | {"exploration_noise": 0.3}, ddpg_value),
    "td3": ("ddpg", True, SOFT | TD3 | {"exploration_noise": 0.3}, ddpg_value),
    "sac": ("sac", False, SOFT | COLD, sac_value),
    "sac, continuous": ("sac", True, SOFT | COLD, sac_value),
    "actor_critic": ("actor_critic", False, ONLINE, online_value),
    "actor_critic, continuous": (
        "actor_critic",
        True,
        ONLINE | {"entropy_weight": 0.0},
        online_value,
    ),
    "mmd": pytest.param(
        "mmd", False, ON_POLICY | {"magnet_rate": 0.2}, mmd_value, marks=pytest.mark.slow
    ),
    "ppo": ("ppo", False, ON_POLICY, ppo_value),
    "mappo": ("mappo", False, ON_POLICY, ppo_value),
    "ppo, continuous": ("ppo", True, ON_POLICY | {"entropy_weight": 0.0}, ppo_value),
}


def trained(env, steps, population=1, **learner):
    config = configure(env=env, steps=steps, population=population, devices=1, learner=learner)
    trainer, built = Trainer(config), config.learner.built
    each = built.num_envs * built.rollout_length * getattr(built, "updates_per_round", 1)
    run = jax.jit(
        lambda: jax.lax.scan(lambda s, _: trainer.round(s), trainer.init(), length=steps // each)
    )
    state, reports = run()
    return built, state.members["player"].learner, reports.metrics["player"]


@pytest.mark.parametrize(
    ("name", "continuous", "options", "value"), CASES.values(), ids=list(CASES)
)
def test_values_and_choices_are_the_known_ones(name, continuous, options, value):
    """Bootstrapping, discounting, time limits, masks, and rewards that come while inactive."""
    env = Probe(continuous)
    learner, states, metrics = trained(env, 63_000, name=name, **SHARED | options)
    team, state = env.teams[0], take(states, 0)

    def seen(variant, time=0):
        return env.observe(env.start(variant)._replace(time=jnp.int32(time)))["player"]

    starts = jax.tree.map(lambda *x: jnp.stack(x), *map(seen, WORTH))
    found = jax.jit(lambda: value(learner, team, state, starts))()
    np.testing.assert_allclose(
        found[..., 0].reshape(-1, 4).mean(0), list(WORTH.values()), rtol=0.03
    )

    choices = jax.tree.map(lambda *x: jnp.stack(x), seen(CHOICE, 1), seen(ERRAND))
    action = jax.jit(lambda: learner.act(team, learner.policy(state), None, choices, KEY, True))()[
        0
    ]
    np.testing.assert_allclose(action, GOOD_NUMBER if continuous else GOOD, atol=0.3)
    assert metrics["broke_rules"].total.sum() == 0


@pytest.mark.parametrize(("memory", "score"), [(0, 0.5), (13, 1.0)])
def test_only_recurrent_ppo_recalls_a_cue(memory, score):
    options = SHARED | ON_POLICY | {"num_envs": 37, "rollout_length": 17, "memory": memory}
    _, _, metrics = trained(Recall(), 100_000, **options)
    returns = metrics["episode_return"]
    assert returns.total[-20:].sum() / returns.weight[-20:].sum() == pytest.approx(score, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(("memory", "score"), [(0, 0.5), (13, 1.0)])
def test_only_recurrent_pqn_recalls_a_cue(memory, score):
    options = SHARED | ON_POLICY | {"num_envs": 37, "rollout_length": 17, "memory": memory}
    exploring = {"epsilon_steps": 50_000, "final_epsilon": 0.0}
    returns = trained(Recall(), 100_000, name="pqn", **options | exploring)[2]["episode_return"]
    assert returns.total[-20:].sum() / returns.weight[-20:].sum() == pytest.approx(score, abs=0.04)


@pytest.mark.parametrize("more", [{}, {"memory": 13, "normalise_views": True}], ids=str)
def test_every_ratio_is_one_in_ppos_first_minibatch_with_episode_ends_in_the_rollout(more):
    # Rollouts of 12 steps cut the episodes of 7 everywhere, but some cuts fall in the pause.
    options = SHARED | ON_POLICY | {"rollout_length": 12, "learning_rate": 0.1, "clip": 1e-5}
    _, _, metrics = trained(Recall(), 7 * 12 * 21, **options | more)
    # A decision that waits across a cut was made by the policy before.
    waited = np.isin(np.arange(21) * 12 % 7, [2, 3])
    assert (metrics["clipped"].mean[~waited] == 0).all()
    assert metrics["clipped"].mean[waited].any()


def test_soft_values_count_the_entropy_and_the_temperature_finds_its_aim():
    options = SHARED | SOFT | {"entropy_share": [0.6, 1.0]}
    learner, states, metrics = trained(Probe(), 63_000, population=2, name="sac", **options)
    env, state = Probe(), take(states, 0)
    alpha = float(jnp.exp(state.networks.log_temperature.params))
    first = env.observe(env.start(CHOICE))["player"]
    soft_maximum = alpha * np.logaddexp(0, 2 / alpha)  # of the two legal actions' pay
    found = sac_value(learner, env.teams[0], state, first)
    np.testing.assert_allclose(found, DISCOUNT * soft_maximum, rtol=0.03)
    # The second member wants log n of n legal actions. It gets near, at a bounded temperature.
    assert metrics["temperature"].mean[-1, 0] < metrics["temperature"].mean[:, 1].max() <= 100.001
