"""The learners for teams: value decomposition, and MAPPO's critic."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import popmarl
from popmarl import Choice, Trainer, Trajectory, UserError, configure
from popmarl.arrays.trees import select, take, tile
from popmarl.envs.games.two_step import CHOOSING, RISKY, SAFE, TwoStep
from popmarl.learners import IPPO, IQL, MAPPO, QMIX, VDN
from popmarl.learners.protocol import is_data_parallel
from popmarl.networks.torsos import Mlp
from tests.learners.experience import (
    AGENTS,
    ENVS,
    KEY,
    TEAM,
    TIME,
    experience,
    first_state,
    flat,
    hyper_of,
    lambda_returns,
    updated,
)
from tests.machines import on
from tests.toys import Counter, Errand, Relay

SIZES = {"num_envs": ENVS, "rollout_length": TIME, "minibatches": 1, "network": Mlp((17,))}
each_mix = pytest.mark.parametrize("learner", [VDN(**SIZES), QMIX(**SIZES)], ids=["vdn", "qmix"])


def joint_values(learner, team, params, seen):
    """The team's Q for every joint action, [..., first's action, second's, ...]."""
    utilities, count = learner.q(team, params, seen, ())[0], team.actions.size
    joint = itertools.product(range(count), repeat=team.size)
    chosen = (utilities[..., np.arange(team.size), np.array(actions)] for actions in joint)
    values = jnp.stack([learner.mix(team, params, x, seen) for x in chosen], -1)
    return values.reshape(*values.shape[:-1], *[count] * team.size)


@each_mix
@pytest.mark.parametrize("machine", ["cpu", "gpu"])
def test_the_target_is_the_teams_lambda_return_over_the_best_joint_action(learner, machine):
    """The best is found here by trying all of them, so QMIX's mix must be monotonic too."""
    steps, state, hyper = experience(learner, 5), first_state(learner), hyper_of(learner)
    table = jax.jit(joint_values, static_argnums=(0, 1))(
        learner, TEAM, state.weights.params, steps.next_observation
    )
    one_agent = steps._replace(
        reward=steps.reward.mean(-1, keepdims=True),
        discount=steps.discount.max(-1, keepdims=True),  # it goes on while anyone does
        last=steps.last[..., :1],
        valid=steps.valid[..., :1],
    )
    expected = lambda_returns(one_agent, table.max((-3, -2, -1))[..., None], 0.99, 0.65)[..., 0]
    batch = on(machine, lambda: learner.prepare(TEAM, state, steps, hyper))
    assert not steps.observation.active.all()
    assert 10 < batch.valid.sum() < TIME * ENVS
    np.testing.assert_allclose(batch.target[batch.valid], expected[batch.valid], atol=1e-4)


def test_when_time_runs_out_off_turn_only_those_who_acted_last_stand_for_the_team():
    """If teammates take turns, one utility is the team's whole value, and two would double it."""
    learner = VDN(**SIZES)
    steps, state = experience(learner, 5), first_state(learner)
    steps = steps._replace(last=jnp.ones_like(steps.last), discount=jnp.ones_like(steps.discount))

    def targets(active):
        after = steps._replace(next_observation=steps.next_observation._replace(active=active))
        batch = learner.prepare(TEAM, state, after, hyper_of(learner))
        return batch.target[batch.valid]

    acted = steps.observation.active
    np.testing.assert_allclose(targets(jnp.zeros_like(acted)), targets(acted), atol=1e-6)


class Peeking(VDN):
    def extra_reward(self, team, networks, steps, hyper):
        return steps.observation.view[..., 0]

    def extra_loss(self, team, networks, steps, output, hyper):
        return output[..., 0] ** 2


@pytest.mark.parametrize("learner", [Peeking(**SIZES), QMIX(**SIZES)], ids=["vdn", "qmix"])
def test_an_agent_that_sits_out_changes_nothing(learner):
    steps, junk = experience(learner, 1), experience(learner, 2)
    seen, acted = steps.observation, steps.observation.active
    other = select(acted, seen, junk.observation._replace(active=acted))
    changed = steps._replace(
        observation=other,
        action=jnp.where(acted, steps.action, 1 - steps.action),
        notes=jnp.where(acted, steps.notes, 1e6),
    )
    assert np.array_equal(flat(updated(learner, steps)), flat(updated(learner, changed)))


@pytest.mark.parametrize("seed", range(3))
def test_the_update_replays_the_memories_of_agents_that_pause_and_die(seed):
    learner = VDN(**SIZES, memory=13)
    state, steps = first_state(learner), experience(learner, seed)
    policy, blank = learner.policy(state), tile(learner.blank_memory(TEAM), ENVS, AGENTS)

    def act(memory, step):
        choice = learner.act(TEAM, policy, memory, step.observation, KEY, True)
        after = select(step.valid & step.observation.active, choice.memory, memory)
        return select(step.valid & step.last, blank, after), (memory, choice.action, choice.notes)

    _, (memory, action, best) = jax.lax.scan(act, blank + 0.5, steps)
    steps = steps._replace(memory=memory, action=action, notes=best)
    in_play = best.sum(-1, where=steps.observation.active).mean(where=steps.valid[..., 0])
    _, found = updated(dataclasses.replace(learner, epochs=1), steps, state=state)
    assert found["q"] == pytest.approx(float(in_play), abs=1e-5)


@dataclasses.dataclass(frozen=True)
class Witness(Counter):
    """Reports the team's first transitions as they reach it."""

    rollout_length: int = 5
    team_steps = True

    def act(self, team, policy, memory, observation, key, greedy):
        return Choice(jnp.full(observation.active.shape, 2 % team.actions.size), memory + 1)

    def update(self, team, state, steps: Trajectory, hyper, clock, key):
        seen = {"valid": steps.valid, "acted": steps.observation.active, "reward": steps.reward}
        seen["discount"] = steps.discount
        own = {name: x[:, 0] * steps.valid[:, 0] for name, x in seen.items()}
        places = list(np.ndindex(5, 2))
        return state, {f"{n}{t}{a}": 1.0 * x[t, a] for n, x in own.items() for t, a in places}


@pytest.mark.parametrize("tuning", ["cpu", "gpu"])
def test_a_learner_that_asks_gets_its_teams_steps_side_by_side(tuning):
    def witnessed(env, **settings):
        config = configure(env=env, learner=Witness, population=1, tuning=tuning, **settings)
        trainer = Trainer(config)
        found = trainer.round(trainer.init())[1].metrics["player"]
        table = lambda name: [[found[f"{name}{t}{a}"].mean[0] for a in range(2)] for t in range(5)]  # noqa: E731
        return {
            name: np.array(table(name)).T.tolist()
            for name in ("valid", "acted", "reward", "discount")
        }

    # The second agent is out after two steps, and the time limit stops the first.
    assert witnessed(Relay, shaping_steps=0) == {
        "valid": [[1] * 5] * 2,
        "acted": [[1] * 5, [1, 1, 0, 0, 0]],
        "reward": [[1] * 5] * 2,
        "discount": [[1] * 5, [1, 0, 0, 0, 0]],
    }
    # Nobody acts for three steps, so the reward at the end reaches the one decision.
    waited = witnessed(Errand)
    assert waited["valid"] == waited["acted"] == waited["reward"] == [[0, 0, 0, 1, 0]] * 2


def test_qmix_keeps_its_mixer_out_of_the_policy():
    plain, mixed = (x.policy(first_state(x)) for x in (VDN(**SIZES), QMIX(**SIZES)))
    assert jax.tree.map(jnp.shape, plain) == jax.tree.map(jnp.shape, mixed)


def test_they_all_share_a_members_update_among_its_devices():
    assert all(is_data_parallel(kind()) for kind in (IPPO, MAPPO, IQL, VDN, QMIX))

    class Changed(VDN):
        def mix(self, team, params, utilities, seen):
            return utilities.mean(-1)

    assert not is_data_parallel(Changed())


@pytest.mark.promise
@pytest.mark.parametrize(
    ("name", "earned", "tables"),
    [
        # The sum nearest to a table has its rows' and columns' means, less the mean of it all.
        ("vdn", 7, [[[6.93] * 2, [6.435] * 2], [[7, 7], [7, 7]], [[-1.5, 2.5], [2.5, 6.5]]]),
        ("qmix", 8, [[[6.93] * 2, [7.92] * 2], [[7, 7], [7, 7]], [[0, 1], [1, 8]]]),
    ],
    ids=["vdn", "qmix"],
)
def test_in_the_two_step_game_vdn_earns_7_and_qmix_8_with_the_papers_values(
    name, earned, tables, tmp_path
):
    config = configure(env="games/two_step", learner=name, population=1, devices=1, seed=1)
    run, env, learner = popmarl.train(config, tmp_path / "run"), TwoStep(), config.learner.built
    assert run.metrics()[-1]["test_episode_return"] == earned
    params = take(run._state.members["agents"].learner.weights.params, 0)
    seen = jax.vmap(env.observe)(jnp.array([CHOOSING, SAFE, RISKY]))["agents"]
    np.testing.assert_allclose(joint_values(learner, env.teams[0], params, seen), tables, atol=0.1)


def test_qmixs_agents_keep_their_gradient_however_low_their_utilities_are():
    learner = QMIX(**SIZES)
    params, seen = first_state(learner).weights.params, TEAM.blank_observation(AGENTS)
    slopes = jax.grad(lambda x: learner.mix(TEAM, params, x, seen))(jnp.full(AGENTS, -100.0))
    assert slopes.min() > 0.05


def test_a_critics_memory_goes_on_from_one_rollout_to_the_next():
    learner = MAPPO(**SIZES, critic_memory=13)
    state, steps, hyper = first_state(learner), experience(learner, 6), hyper_of(learner)

    def one_by_one(memory, step):
        value, after = learner.estimate(TEAM, state, step.observation, memory)
        after = jnp.where(step.last[..., None], 0.0, after)
        return select(step.valid, after, memory), value

    @jax.jit
    def in_two_rollouts():
        midway, early = learner.take_in(TEAM, state, take(steps, slice(3)), hyper)
        end, late = learner.take_in(TEAM, midway, take(steps, slice(3, None)), hyper)
        return end.critic_memory, jnp.concatenate([early.notes.value, late.notes.value])

    memory, values = jax.lax.scan(one_by_one, state.critic_memory, steps)
    kept, found = in_two_rollouts()
    np.testing.assert_allclose(found[steps.valid], values[steps.valid], atol=1e-5)
    np.testing.assert_allclose(kept, memory, atol=1e-5)


def test_with_normalised_values_the_size_of_rewards_changes_no_update():
    """The critic has first seen returns of that size."""
    learner = MAPPO(**SIZES, learning_rate=0.01)
    steps, start = experience(learner, 7), first_state(learner)

    def weights(scale):
        targets = start.moments["value"]._replace(
            seen=jnp.float32(9), variance=jnp.float32(scale**2)
        )
        state = start._replace(moments={"value": targets})
        return flat(updated(learner, steps, state=state, reward_scale=scale)[0].weights.params)

    assert not np.allclose(weights(1), flat(start.weights.params), atol=1e-3)
    np.testing.assert_allclose(weights(1000), weights(1), atol=1e-4)


def test_only_mappos_critic_sees_the_wider_view_and_the_names_cannot_be_contradicted():
    views = [kind().critic(TEAM).view for kind in (IPPO, MAPPO)]
    assert views == [TEAM.view, TEAM.critic_view]
    for shared in ("ppo", "mappo"):  # whose wider view the team doesn't inherit
        config = configure("hide-and-seek", learner=shared, teams={"hiders": {"learner": "ippo"}})
        assert not config.teams["hiders"].learner.built.shared_critic
    for name, shared in ("ippo", True), ("mappo", False):
        with pytest.raises(UserError, match="tells mappo from ippo"):
            configure(env="games/levers", learner={"name": name, "shared_critic": shared})
