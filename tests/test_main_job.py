"""The README's command, at full length."""

import subprocess
import sys

import numpy as np
import pytest

import popmarl

EPISODES = 1024


def passing_step(rows, statistic, value):
    """Where the mean over the population has first been above `value` for three log points."""
    steps = sorted({row["steps"] for row in rows})
    means = [
        np.mean([r[statistic] for r in rows if r["steps"] == at and r[statistic] is not None])
        for at in steps
    ]
    return next((steps[i] for i in range(2, len(steps)) if min(means[i - 2 : i + 1]) > value), None)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_hiders_learn_forts_and_both_teams_clearly_beat_random_opponents(seed, tmp_path):
    command = [sys.executable, "-m", "popmarl", "train", "hide-and-seek", f"seed={seed}"]
    subprocess.run([*command, "--out", tmp_path], check=True)
    run = popmarl.load(tmp_path)
    assert run.config.population >= 2
    assert passing_step(run.metrics(), "fort", 0.5)

    trained = run.evaluate(against="random", episodes=EPISODES)["teams"]
    untrained = popmarl.evaluate("hide_and_seek/quadrant", episodes=EPISODES)["teams"]
    for team in ("hiders", "seekers"):
        error = (
            np.hypot(trained[team]["episode_std"], untrained[team]["episode_std"]) / EPISODES**0.5
        )
        # Each member wins at least three steps in four, out of returns from -24 to 24...
        assert min(trained[team]["members"]) > 12
        # ...and does better than random players do in its place.
        assert trained[team]["return_mean"] > untrained[team]["return_mean"] + 3 * error
