import jax
import jax.numpy as jnp
import numpy as np
import pytest

from popmarl.config.registry import LEARNERS
from popmarl.core.hyperparameters import amounts, bounds
from popmarl.league.pbt import Pbt

PBT = Pbt(rounds=1, bounds={"rate": (0.9, 5.0), "clip": (0.0, 2.1)})
KEYS = jax.random.split(jax.random.key(0), 200)


@pytest.mark.parametrize(
    ("scores", "copying", "parents"),
    [
        ([1, 2], {0}, {1}),
        ([5, 1, 9, 3], {1}, {2}),
        ([3, 9, 0, 4, 5, 8, 1, 6, 7, 2, 5], {2, 6}, {1, 5}),
        ([np.nan, 1, np.nan, 2, -np.inf], {4}, {3}),
        ([np.nan, 1, np.nan], set(), set()),
        ([-np.inf] * 9 + [1], set(range(9)), {9}),
        ([-np.inf, -np.inf], set(), set()),
    ],
)
def test_the_bottom_fifth_copies_the_top_fifth_of_those_with_a_score(scores, copying, parents):
    select = jax.jit(jax.vmap(PBT.select, (None, 0)))
    best, copies, choice = map(np.asarray, select(jnp.array(scores, float), KEYS))
    assert set(np.nonzero(copies)[1].tolist()) == copying
    assert set(np.take_along_axis(best, choice, 1)[copies].tolist()) == parents


def test_each_value_gets_a_factor_of_its_own_and_stays_within_its_bounds():
    values = {"rate": jnp.ones(4000), "clip": jnp.full(4000, 2.0), "other": jnp.ones(4000)}
    new = PBT.perturb(values, KEYS[0])
    found, counts = np.unique(np.stack([new[n] for n in values], 1), axis=0, return_counts=True)
    expected = [[rate, clip, 1] for rate in (0.9, 1.2) for clip in (1.6, 2.1)]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    np.testing.assert_allclose(counts, 1000, atol=110)


def test_bounds_default_to_the_range_of_what_varies_and_else_to_the_learning_rate():
    spreads = {"learning_rate": 0.5, "a": [3, 1, 2], "b": {"log_uniform": [4, 5]}, "c": 7}
    assert bounds(spreads, {}) == {"a": (1, 3), "b": (4, 5)}
    assert bounds(spreads, {"a": (0, 9), "c": (6, 8)}) == {"a": (0, 9), "b": (4, 5), "c": (6, 8)}
    assert bounds({"learning_rate": 0.5, "c": 7}, {}) == {"learning_rate": (0.05, 5)}


@pytest.mark.parametrize(
    ("limits", "value", "expected"),
    [
        pytest.param((0.9, 0.999), 0.99, [0.988, 0.992], id="a discount"),
        pytest.param((0, 1), 0.95, [0.94, 0.96], id="a lambda"),
        pytest.param((0, 1), 0.005, [0.004, 0.006], id="a small share"),
        pytest.param((0.9, 1), 1, [0.995, 1], id="at 1"),
        pytest.param((0, 0.1), 0, [0, 0.005], id="at 0"),
        pytest.param((0, 4), 1, [0.8, 1.2], id="1 is no end"),
        pytest.param((-2, 0), -1, [-1.2, -0.8], id="negative"),
        pytest.param((-2, 0), 0, [-0.1, 0], id="at 0 from below"),
        pytest.param((-1, 3), 0.1, [-0.3, 0.5], id="either sign"),
        pytest.param((100, 110), 105, [104, 106], id="narrow"),
        pytest.param((0.99, 0.992), 0.991, [0.9908, 0.9912], id="a narrow discount"),
        pytest.param((5, 1), 2, [1.6, 2.4], id="bounds the other way round"),
        pytest.param((1, 1), 1, [1], id="no room"),
    ],
)
def test_each_value_moves_on_a_scale_that_suits_it(limits, value, expected):
    new = Pbt(1, {"own": limits}).perturb({"own": jnp.full(50, value, jnp.float32)}, KEYS[0])
    np.testing.assert_allclose(np.unique(new["own"]), expected, rtol=1e-6)


@pytest.mark.parametrize("name", LEARNERS.built_in)
def test_only_a_built_in_learners_shares_are_measured_from_1(name):
    learner = LEARNERS.built_in[name]()
    pbt = Pbt(1, dict.fromkeys(learner.hyperparameters, (0.1, 1)), amounts(learner))
    for own, new in pbt.perturb(dict.fromkeys(pbt.bounds, jnp.full(50, 0.75)), KEYS[0]).items():
        is_share = own.endswith(("discount", "lambda", "epsilon", "share", "target_rate"))
        is_share |= own in ("magnet_rate", "magnet_leak", "min_probability", "random_moves")
        np.testing.assert_allclose(np.unique(new), [0.7, 0.8] if is_share else [0.6, 0.9], 1e-6)
