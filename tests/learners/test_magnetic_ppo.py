import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from popmarl import Box, Clock, Discrete, MultiDiscrete
from popmarl.learners import MagneticPPO
from popmarl.learners.protocol import is_data_parallel
from popmarl.learners.transfer import weights_of
from popmarl.networks.distributions import Categorical, Gaussian, MultiCategorical, even_play
from popmarl.networks.torsos import Mlp
from tests.learners.experience import ENVS, TEAM, TIME, experience, first_state, flat, updated

LEARNER = MagneticPPO(num_envs=ENVS, rollout_length=TIME, minibatches=1, network=Mlp((17,)))


def after_three_updates(scale):
    state = None
    for seed in range(3):
        steps = experience(LEARNER, seed)
        state, _ = updated(LEARNER, steps._replace(reward=scale * steps.reward), state=state)
    return flat(state.weights.params)


@pytest.mark.parametrize("scale", [1e-6, 100, 1e6])
def test_the_scale_of_the_rewards_changes_nothing(scale):
    np.testing.assert_allclose(after_three_updates(scale), after_three_updates(1), atol=1e-4)


def test_a_batch_of_ties_is_not_blown_up_to_the_usual_spread():
    state = first_state(LEARNER)._replace(
        run_errors=jnp.float32(4 * 99), run_updates=jnp.float32(99)
    )
    scaled = LEARNER.scaled_advantages(state, jnp.array([0.01, -0.01]), jnp.ones(2, bool))
    assert scaled.tolist() == pytest.approx([0.005, -0.005], rel=0.01)


@pytest.mark.parametrize(("updates", "rate"), [(10_000, 0.25), (28, 0.001)])
def test_the_magnet_goes_its_share_of_the_way_and_in_a_short_run_more(updates, rate):
    halfway = Clock(jnp.float32(updates / 2 * TIME * ENVS), jnp.float32(0.5))
    state = first_state(LEARNER)._replace(run_updates=jnp.float32(updates / 2))
    state, _ = updated(LEARNER, experience(LEARNER, 0), TEAM, state, halfway, magnet_rate=rate)
    before, now = flat(first_state(LEARNER).magnet), flat(state.weights.params["actor"])
    assert np.abs(now - before).max() > 1e-3
    np.testing.assert_allclose(flat(state.magnet), 0.75 * before + 0.25 * now, atol=1e-6)


def test_a_run_that_starts_from_another_takes_its_magnet_and_counts_its_own_updates():
    passed_on = {name.partition(".")[0] for name in weights_of(LEARNER, first_state(LEARNER))}
    assert passed_on & {"magnet", "run_updates", "run_errors"} == {"magnet"}


def test_the_pulls_are_the_divergences_from_the_magnet_and_from_even_play():
    """The policy plays (1/2, 1/2) or (0.9, 0.1), and the magnet the other of those."""

    def playing(actor, chances):
        head = {
            "kernel": 0 * actor["params"]["head"]["kernel"],
            "bias": jnp.log(jnp.array(chances)),
        }
        return {"params": actor["params"] | {"head": head}}

    state, even, skewed = first_state(LEARNER), [0.5, 0.5], [0.9, 0.1]
    for policy, magnet in ((even, skewed), (skewed, even)):
        params = state.weights.params | {"actor": playing(state.magnet, policy)}
        start = state._replace(
            weights=state.weights._replace(params=params), magnet=playing(state.magnet, magnet)
        )
        weights = {"magnet_weight": 2, "barrier_weight": 3}
        _, found = updated(LEARNER, experience(LEARNER, 0), state=start, **weights)
        assert found["magnet_loss"] == pytest.approx(2 * stats.entropy(magnet, policy), abs=1e-5)
        assert found["barrier_loss"] == pytest.approx(3 * stats.entropy(even, policy), abs=1e-5)


def test_the_barrier_lifts_an_action_however_rare_and_ignores_an_illegal_one():
    legal = jnp.array([True, True, False])

    def barrier(logits):
        return even_play(Discrete(3), legal).kl(Categorical.over_legal(logits, legal))

    assert jax.grad(barrier)(jnp.array([0.0, -200, 5])).tolist() == [0.5, -0.5, 0]


def test_divergences_of_continuous_actions_and_of_several_parts():
    p, q = stats.norm(0, 3**-0.5), stats.norm(0.4, 0.2)
    exact, _ = integrate.quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -9, 9)
    narrow = Gaussian(jnp.full(2, 0.4), jnp.log(jnp.full(2, 0.2)))
    assert even_play(Box((2,), 0, 7), None).kl(narrow) == pytest.approx(2 * exact, rel=1e-5)
    parts = ([0.9, 0.1], [0.2, 0.3, 0.5])
    policy = MultiCategorical(tuple(Categorical(jnp.log(jnp.array(x))) for x in parts))
    expected = sum(stats.entropy(np.ones(len(x)), x) for x in parts)
    found = even_play(MultiDiscrete([2, 3]), jnp.ones(5, bool)).kl(policy)
    assert found == pytest.approx(expected, rel=1e-5)


def test_one_of_many_actions_is_drawn_as_often_as_it_should_be():
    luck, draws = np.random.default_rng(0), 200_000
    legal = luck.random(70) < 0.6
    policy = Categorical.over_legal(jnp.tile(luck.normal(size=70), (draws, 1)), legal)
    counts = np.bincount(jax.jit(Categorical.sample)(policy, jax.random.key(0)), minlength=70)
    expected = np.exp(policy.log_probs[0][legal], dtype=float)
    assert not counts[~legal].any()
    assert stats.chisquare(counts[legal], draws * expected / expected.sum()).pvalue > 0.001


def test_a_members_devices_share_its_update_unless_a_subclass_replaces_a_method():
    class Plain(MagneticPPO):
        pass

    class Changed(MagneticPPO):
        def advantages(self, *arguments):
            return super().advantages(*arguments)

    assert [is_data_parallel(x()) for x in (MagneticPPO, Plain, Changed)] == [True, True, False]
