import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from popmarl.networks.distributions import Categorical, Gaussian, epsilon_greedy


@pytest.mark.parametrize("more", [0, 40])
def test_samples_have_the_stated_probabilities_and_are_never_illegal(more):
    count, legal = 100_000, jnp.array([False, True, True, False, True, False] + [False] * more)
    logits = jnp.tile(jnp.log(jnp.array([9.0, 1, 3, 9, 6, 9] + [9] * more)), (count, 1))
    actions = Categorical.over_legal(logits, legal).sample(jax.random.key(0))
    shares = np.bincount(actions) / count
    np.testing.assert_allclose(shares, [0, 0.1, 0.3, 0, 0.6], rtol=0.03)


def test_entropy_mode_and_log_probability_count_only_legal_actions():
    legal = jnp.array([False, True, True])
    distribution = Categorical.over_legal(jnp.log(jnp.array([99.0, 1, 3])), legal)
    assert distribution.mode() == 2
    assert distribution.log_prob(jnp.int32(1)) == pytest.approx(np.log(0.25))
    assert distribution.entropy() == pytest.approx(-0.25 * np.log(0.25) - 0.75 * np.log(0.75))


def test_entropy_and_its_gradient_are_zero_with_one_legal_action():
    def entropy(logits):
        return Categorical.over_legal(logits, jnp.array([False, True, False])).entropy()

    value, gradient = jax.value_and_grad(entropy)(jnp.array([5.0, -3.0, 0.0]))
    assert value == 0
    assert gradient.tolist() == [0, 0, 0]


def test_a_single_action_is_sampled_for_every_agent():
    only = Categorical.over_legal(jnp.zeros((3, 1)), jnp.ones((3, 1), bool))
    assert only.sample(jax.random.key(0)).tolist() == [0, 0, 0]


def test_the_gaussian_is_scipys():
    mean, std = np.float32([1, -2]), np.float32([0.5, 3])
    ours, theirs = Gaussian(mean, np.log(std)), stats.multivariate_normal(mean, np.diag(std**2))
    assert ours.log_prob(jnp.float32([0, 4])) == pytest.approx(theirs.logpdf([0, 4]))
    assert ours.entropy() == pytest.approx(theirs.entropy())
    drawn = jax.vmap(ours.sample)(jax.random.split(jax.random.key(0), 5000))
    assert stats.kstest((np.asarray(drawn) - mean) / std, "norm").pvalue.min() > 1e-3


@pytest.mark.parametrize(("epsilon", "shares"), [(0, [0, 0, 1]), (0.3, [0.1, 0, 0.8, 0.1])])
def test_epsilon_greedy_explores_among_the_legal_actions(epsilon, shares):
    q, legal = jnp.tile(jnp.float32([1, 9, 3, 2]), (100_000, 1)), jnp.arange(4) != 1
    actions = epsilon_greedy(q, legal, epsilon).sample(jax.random.key(0))
    np.testing.assert_allclose(np.bincount(actions) / len(q), shares, rtol=0.03)
