"""The league at full length, on seeds and matrices that tuning never saw. `-s` shows figures."""

import numpy as np
import pytest

from tests.commands import experiment, trained

pytestmark = pytest.mark.slow

EQUILIBRIUM = np.array([1, 10, 5]) / 16


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    def rate(*words):
        result = trained(tmp_path_factory.mktemp("run"), *words).league()
        print(f", nash_conv {result['nash_conv']:.4f}, value {result['value']:.4f}", end="")
        return result

    return rate


def distance(result):
    found = abs(np.array(list(result["strategies"].values())) - EQUILIBRIUM).max()
    print(f", {found:.4f} from the equilibrium", end="")
    return found


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_leagues_mixture_is_the_equilibrium_of_the_default_matrix(rated, seed):
    assert distance(rated("matrix", f"seed={seed}")) < 0.05


@pytest.mark.parametrize(
    ("seed", "shape", "scale", "offset"),
    [(1, (10, 10), 1, 0), (2, (10, 10), 1000, 5000), (3, (4, 9), 0.001, 0)],
)
def test_other_matrices_of_any_scale_are_solved_too(rated, seed, shape, scale, offset):
    payoffs = np.random.default_rng(seed).normal(size=shape).round(2) * scale + offset
    result = rated("matrix", f"seed={seed}", f"env.payoffs={payoffs.round(6).tolist()}")
    print(f", or {result['nash_conv'] / np.ptp(payoffs):.2%} of the range", end="")
    assert result["nash_conv"] < 0.05 * np.ptp(payoffs)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_kuhn_poker_comes_near_its_equilibrium(rated, seed):
    result = rated("kuhn-poker", f"seed={seed}")
    assert result["nash_conv"] < 0.04
    assert result["value"] == pytest.approx(-1 / 18, abs=0.01)


def test_without_learning_both_presets_miss(rated):
    assert rated("kuhn-poker", "seed=1", "learner.learning_rate=1e-30")["nash_conv"] > 0.8
    result = rated("matrix", "seed=1", "learner.learning_rate=1e-30")
    assert distance(result) > 0.2
    assert result["nash_conv"] > 0.05 * 100


def test_self_play_circles_where_a_league_settles(tmp_path):
    lines = [line for line in experiment("cycling", tmp_path).splitlines() if " ends " in line]
    circling, settled = (float(line.split(" ends ")[1].split()[0]) for line in lines)
    assert settled < 0.05 < 0.1 < circling


def test_pbt_lifts_the_mean_and_does_not_cost_the_best_member(tmp_path):
    lines = experiment("pbt", tmp_path).splitlines()
    mean, best, pbt_mean, pbt_best = (np.float64(x.partition(":")[2].split()) for x in lines)
    assert (pbt_mean > mean + 1).all()
    assert pbt_best.mean() >= best.mean()
