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

    against_random = run.evaluate(against="random", episodes=EPISODES)["teams"]
    against_trained = run.evaluate(episodes=EPISODES)["teams"]
    for team, rival in [("hiders", "seekers"), ("seekers", "hiders")]:
        # Returns run from -24 to 24, so each member wins more than three steps in four.
        assert min(against_random[team]["members"]) > 12
        # Random seekers beat random hiders too, by 22 points. What shows that a team has learned
        # is that it holds its trained rival to far less than random players do.
        easy, hard = against_random[rival], against_trained[rival]
        error = np.hypot(easy["episode_std"], hard["episode_std"]) / EPISODES**0.5
        assert easy["return_mean"] - hard["return_mean"] > max(6, 5 * error)
