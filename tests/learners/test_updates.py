"""What must hold of one update, whichever the learner."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from popmarl import Box, Discrete, MultiDiscrete, Team
from popmarl.arrays.trees import select, tile
from popmarl.config.registry import LEARNERS
from popmarl.learners.actor_critic import ActorCritic
from popmarl.learners.alphazero import AlphaZero
from popmarl.learners.ddpg import DDPG
from popmarl.learners.dqn import DQN
from popmarl.learners.magnetic_ppo import MagneticPPO
from popmarl.learners.mappo import IPPO, MAPPO
from popmarl.learners.mmd import MMD
from popmarl.learners.optimizers import RMSProp
from popmarl.learners.ppo import PPO
from popmarl.learners.pqn import PQN
from popmarl.learners.qmix import QMIX
from popmarl.learners.sac import SAC
from popmarl.learners.vdn import IQL
from popmarl.networks.torsos import Mlp
from tests.learners.experience import (
    ENVS,
    KEY,
    STEERING,
    TEAM,
    TIME,
    experience,
    first_state,
    flat,
    hyper_of,
    updated,
)

SIZES = {"num_envs": ENVS, "rollout_length": TIME, "network": Mlp((17,)), "learning_rate": 0.03}
REPLAYED = SIZES | {"gradient_steps": 3, "batch_size": 19, "replay": 127, "learning_starts": 0}
MORE = {"epsilon_steps": 70, "memory": 19, "normalise_views": True}
CASES = {
    "dqn": (DQN(**REPLAYED | {"gradient_steps": 11}, epsilon_steps=70), TEAM),
    "ddpg": (DDPG(**REPLAYED, target_rate=0.5, target_noise=0.2), STEERING),
    "sac": (SAC(**REPLAYED, target_rate=0.5), TEAM),
    "sac, continuous": (SAC(**REPLAYED, target_rate=0.5), STEERING),
    "actor_critic": (ActorCritic(**SIZES), TEAM),
    "ppo": (PPO(**SIZES, epochs=2, minibatches=ENVS), TEAM),
    "ppo with options": (
        PPO(**SIZES, minibatches=ENVS, memory=23, normalise_views=True, normalise_rewards=True),
        STEERING,
    ),
    "magnetic_ppo": (
        MagneticPPO(**SIZES, minibatches=ENVS, memory=23, entropy_weight=0.01),
        STEERING,
    ),
    "pqn": (PQN(**SIZES, minibatches=TIME, epsilon_steps=70, max_grad_norm=0.1), TEAM),
    "mmd": (MMD(**SIZES, minibatches=ENVS, max_grad_norm=0.1), TEAM),
    "mappo": (MAPPO(**SIZES, epochs=2, minibatches=ENVS, critic_memory=19), TEAM),
    "qmix": (QMIX(**SIZES, minibatches=ENVS, max_grad_norm=0.1, **MORE), TEAM),
}
each_learner = pytest.mark.parametrize(("learner", "team"), CASES.values(), ids=list(CASES))


def test_every_learner_has_a_case():
    shown = {kind for learner, _ in CASES.values() for kind in type(learner).__mro__}
    # The first two replace no method. The last gets another kind of trajectory, and its own file.
    assert set(LEARNERS.built_in.values()) - shown == {IPPO, IQL, AlphaZero}


def outcome(learner, team, steps=None, **options):
    steps = steps or experience(learner, 3, team)
    return flat(learner.policy(updated(learner, steps, team, **options)[0]))


@each_learner
def test_padding_changes_nothing(learner, team):
    steps = experience(learner, 1, team)
    junk = experience(learner, 2, team)._replace(valid=steps.valid)
    notes = jax.tree.map(lambda x: x - 1000, junk.notes)
    junk = junk._replace(reward=junk.reward * 1e6, notes=notes)
    clean, padded = (updated(learner, x, team) for x in (steps, select(steps.valid, steps, junk)))
    assert np.array_equal(flat(clean), flat(padded))


@each_learner
def test_before_any_decision_no_weight_moves_and_there_is_no_data(learner, team):
    steps = experience(learner, 1, team)
    state, diagnostics = updated(learner, steps._replace(valid=steps.valid & False), team)
    before, after = (
        jax.tree.leaves(learner.policy(x)) for x in (first_state(learner, team), state)
    )
    assert all(np.array_equal(a, b) for a, b in zip(before, after, strict=True) if a.ndim)
    assert np.isnan([x for name, x in diagnostics.items() if name != "epsilon"]).all()


@pytest.mark.parametrize("name", ["actor_critic", "ppo", "pqn"])
def test_without_replay_a_rollout_without_decisions_adds_no_momentum(name):
    learner, _ = CASES[name]
    steps = experience(learner, 1)
    moving, _ = updated(learner, steps)
    state, _ = updated(learner, steps._replace(valid=steps.valid & False), state=moving)
    assert np.array_equal(flat(state), flat(moving))


@pytest.mark.parametrize("name", [name for name, (_, team) in CASES.items() if team is TEAM])
def test_one_decision_with_one_legal_action_gives_a_finite_update(name):
    learner, _ = CASES[name]
    steps = experience(learner, 1)
    legal = jax.nn.one_hot(steps.action, 2, dtype=bool)
    steps = steps._replace(
        observation=steps.observation._replace(legal=legal),
        next_observation=steps.next_observation._replace(legal=legal),
        valid=jnp.zeros_like(steps.valid).at[0, 0, 0].set(True),
    )
    state, diagnostics = updated(learner, steps)
    assert np.isfinite(flat((state, diagnostics))).all()
    assert diagnostics.get("entropy", 0) == 0


@each_learner
def test_every_hyperparameter_changes_the_update(learner, team):
    unused = {"entropy_per_number": Discrete, "entropy_share": Box}
    usual = outcome(learner, team)
    ignored = {
        name
        for name, value in hyper_of(learner).items()
        # The aims of SAC's temperature change its first steps only by changing their direction.
        if np.allclose(
            outcome(learner, team, **{name: 9 if name in unused else value / 2}), usual, 0, 1e-5
        )
    }
    assert ignored - {"magnet_rate", "min_probability"} == {
        n for n in hyper_of(learner) if isinstance(team.actions, unused.get(n, ()))
    }


def test_only_an_action_rarer_than_min_probability_gets_a_bonus():
    learner, _ = CASES["mmd"]  # whose two actions start out about equally likely
    usual, below, above = (outcome(learner, TEAM, min_probability=x) for x in (0.01, 0.1, 0.9))
    assert np.array_equal(below, usual)
    assert not np.allclose(above, usual, 0, 1e-5)


def test_the_magnet_moves_towards_the_policy_at_its_rate():
    learner, _ = CASES["mmd"]
    state, _ = updated(learner, experience(learner, 3), magnet_rate=0.25)
    first, policy = flat(first_state(learner).magnet), flat(learner.policy(state))
    np.testing.assert_allclose(flat(state.magnet), 0.75 * first + 0.25 * policy, atol=1e-6)


FOR_ALL = [{"optimizer": RMSProp()}, {"schedule": "cosine"}]
WITH_REPLAY = [{"gradient_steps": 2}, {"batch_size": 2}, {"learning_starts": 36}]
CHANGES = {
    "dqn": [*WITH_REPLAY, {"double": True}, {"n_step": 2}, {"epsilon_steps": 99}],
    "ddpg": [*WITH_REPLAY, {"twin_critics": True}, {"policy_delay": 2}],
    "sac": [*WITH_REPLAY, {"first_temperature": 5.0}],
    "actor_critic": [],
    "ppo": [{"epochs": 1}, {"minibatches": 1}, {"entropy_schedule": "linear"}],
    "pqn": [{"epochs": 1}, {"minibatches": 1}, {"epsilon_steps": 99}],
    "mmd": [{"epochs": 1}, {"minibatches": 1}, {"temperature_schedule": "linear"}],
}


@pytest.mark.parametrize("name", CHANGES)
def test_every_fixed_setting_changes_the_update(name):
    learner, team = CASES[name]
    steps = experience(learner, 3, team)
    usual = outcome(learner, team, steps)
    for change in FOR_ALL + CHANGES[name]:
        changed = dataclasses.replace(learner, **change)
        # These changes keep the state's shape, so the first one needn't be compiled again.
        same_shape = not change.keys() & {
            "optimizer",
            "n_step",
            "twin_critics",
            "first_temperature",
        }
        state = first_state(learner, team) if same_shape else None
        assert not np.allclose(outcome(changed, team, steps, state=state), usual, 0, 1e-5), change


@each_learner
def test_members_under_vmap_learn_as_they_would_alone(learner, team):
    both = [experience(learner, seed, team) for seed in (1, 2)]
    rates = [0.01, 0.02]
    alone = [outcome(learner, team, x, learning_rate=r) for x, r in zip(both, rates, strict=True)]

    def policy(steps, rate):
        return learner.policy(updated(learner, steps, team, learning_rate=rate)[0])

    together = jax.vmap(policy)(jax.tree.map(lambda *x: jnp.stack(x), *both), jnp.array(rates))
    for member in range(2):
        found = flat(jax.tree.map(lambda x, member=member: x[member], together))
        np.testing.assert_allclose(found, alone[member], atol=2e-4)


@pytest.mark.parametrize(
    "learner",
    [
        *(learner for learner, team in CASES.values() if team is TEAM),
        PPO(**SIZES, minibatches=1, memory=3),
        PQN(**SIZES, minibatches=1, memory=3),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_probabilities_are_the_shares_in_which_actions_are_drawn(learner):
    team, draws = Team("team", 1, Box((2,)), Discrete(4)), 20_000
    seen = team.blank_observation()._replace(view=jnp.ones(2), legal=jnp.arange(4) != 2)
    policy = jax.eval_shape(lambda: learner.policy(learner.init(team, KEY)))
    random = np.random.default_rng(0)  # and ε is a half
    policy = jax.tree.map(lambda x: random.normal(0, 0.3, x.shape) if x.ndim else 0.5, policy)
    memory = jax.tree.map(lambda x: x + 2, learner.blank_memory(team))

    @jax.jit
    def both(policy):
        actions = learner.act(team, policy, *tile((memory, seen), draws), KEY, False).action
        return learner.probabilities(team, policy, memory, seen), jnp.bincount(actions, length=4)

    stated, counts = both(policy)
    np.testing.assert_allclose(stated, counts / draws, atol=0.015)
    assert stated[2] == 0


def test_the_probabilities_of_an_action_in_parts_are_laid_out_like_its_mask():
    team, learner = Team("team", 1, Box((2,)), MultiDiscrete([2, 3])), CASES["ppo"][0]
    seen = team.blank_observation()._replace(legal=jnp.arange(5) != 3)
    found = learner.probabilities(team, learner.policy(first_state(learner, team)), None, seen)
    np.testing.assert_allclose(found, [0.5, 0.5, 0.5, 0, 0.5], atol=1e-6)


@each_learner
def test_actions_are_legal_and_the_policy_needs_no_critics_view(learner, team):
    seen = experience(learner, 1, team).observation._replace(critic_view=None)
    seen = seen._replace(view=seen.view * 1000)
    if seen.legal is not None:
        seen = seen._replace(legal=jax.nn.one_hot(jnp.int32(seen.view[..., 0] > 0), 2, dtype=bool))
    memory = experience(learner, 1, team).memory

    @jax.jit
    def actions(state):
        return [learner.act(team, learner.policy(state), memory, seen, KEY, g)[0] for g in (0, 1)]

    for action in actions(first_state(learner, team)):
        if seen.legal is None:
            assert ((action >= team.actions.bounds[0]) & (action <= team.actions.bounds[1])).all()
        else:
            assert np.array_equal(action, seen.legal.argmax(-1))
