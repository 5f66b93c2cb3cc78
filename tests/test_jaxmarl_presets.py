"""The presets for JaxMARL's games, at full length, on seeds that tuning never saw."""

import numpy as np
import pytest

from tests.commands import trained

pytestmark = pytest.mark.slow

EPISODES = 1024


def runs(preset, folder):
    return [trained(folder / f"{s}", preset, f"seed={s}") for s in (1, 2, 3)]


def reported(what, values):
    print(f"\n{what}: {np.round(values, 3)}, {np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}")
    return np.array(values)


@pytest.mark.parametrize(
    ("preset", "against", "margins"),
    [
        ("mpe-spread", None, {"agents": 10}),
        ("mpe-tag", "random", {"adversaries": 30, "agents": 5}),  # a catch is worth 10
    ],
)
def test_ppo_clearly_beats_random_play_in_mpe(preset, against, margins, tmp_path):
    seeds = runs(preset, tmp_path)
    scores = [run.evaluate(episodes=EPISODES, against=against)["teams"] for run in seeds]
    chance = seeds[0].evaluate(episodes=4 * EPISODES, policy="random")["teams"]
    for team, margin in margins.items():
        floor = chance[team]["return_mean"]
        found = reported(f"{team}, random {floor:.2f}", [x[team]["return_mean"] for x in scores])
        assert found.min() > floor + margin


@pytest.mark.parametrize(
    ("preset", "statistic", "least", "episodes"),
    [("smax-3m", "allies_won", 0.5, EPISODES), ("overcooked", "soups", 5, 128)],
)
def test_ppo_wins_battles_and_delivers_soup(preset, statistic, least, episodes, tmp_path):
    seeds = runs(preset, tmp_path)
    floor = seeds[0].evaluate(episodes=episodes, policy="random")["stats"][statistic]
    found = [run.evaluate(episodes=episodes)["stats"][statistic] for run in seeds]
    assert reported(f"{statistic}, random {floor:.3f}", found).min() > least > floor
