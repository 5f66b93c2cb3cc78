"""Presets and defaults at full length, on seeds that tuning never saw. `-s` shows figures."""

import numpy as np
import pytest

import popmarl
from popmarl.matches.scores import STEP_CAP, score
from popmarl.players.members import lineup_of, snapshots_of
from popmarl.policies.policy import baseline_lineup
from tests.commands import experiment, trained

pytestmark = pytest.mark.slow

REPORTED_DQN = 16.7  # on Breakout
EPISODES = 512


def scores(folder, seeds, *words):
    found = []
    for seed in seeds:
        run = trained(folder / str(seed), *words, f"seed={seed}")
        team = run.evaluate(episodes=EPISODES, seed=seed)["teams"]["player"]
        print(f", members {np.round(team['members'], 1)}", end="")
        found.append(team["return_mean"])
    print(f"\nmean {np.mean(found):.1f}, by seed {np.round(found, 1)}")
    return found


def test_the_breakout_preset_beats_the_reported_dqn_on_every_seed(tmp_path):
    assert min(scores(tmp_path, [1, 2, 3], "breakout")) > REPORTED_DQN


def test_breakout_dqn_beats_it_in_the_mean(tmp_path):
    assert np.mean(scores(tmp_path, [5, 6, 7, 8], "breakout-dqn")) > REPORTED_DQN


def test_the_maxatar_preset_reaches_the_score_of_pgxs_ppo_at_seaquest(tmp_path):
    words = ("env.name=maxatar/seaquest", "env.max_steps=10_000")
    assert scores(tmp_path, [4], "maxatar", *words)[0] > 54


@pytest.mark.parametrize("game", ["asterix", "freeway", "seaquest", "space_invaders"])
def test_ppos_defaults_learn_the_other_games(game, tmp_path):
    random = popmarl.evaluate(f"maxatar/{game}")["teams"]["player"]["return_mean"]
    print(f"\nrandom {random:.2f}", end="")
    assert scores(tmp_path, [1], f"env.name=maxatar/{game}")[0] > max(5 * random, random + 4)


@pytest.mark.parametrize(
    ("game", "learner", "solved"),
    [("cartpole", name, 475) for name in ("ppo", "dqn", "sac", "pqn", "actor_critic")]
    + [("pendulum", name, -200) for name in ("sac", "ddpg", "ppo")],
)
def test_two_names_are_enough_to_solve_the_classic_games(game, learner, solved, tmp_path):
    words = (f"env.name=classic/{game}", f"learner.name={learner}")
    assert np.mean(scores(tmp_path, [1, 2, 3, 4], *words)) >= solved


def test_a_short_run_of_the_published_recipe_learns(tmp_path):
    assert scores(tmp_path, [1], "minatar-dqn", "steps=150_000")[0] > 2  # random play scores 0.4


def test_ppo_hiders_and_dqn_seekers_both_clearly_beat_random_opponents(tmp_path):
    words = ("teams.hiders.learner.name=ppo", "teams.seekers.learner.name=dqn", "seed=1")
    run = trained(tmp_path, "hide-and-seek", *words)
    against_random = run.evaluate(against="random", episodes=1024)["teams"]
    for team, rival in [("hiders", "seekers"), ("seekers", "hiders")]:
        print(f"\n{team}: {against_random[team]['members']} against random", end="")
        assert min(against_random[team]["members"]) > 12
        # Random seekers beat random hiders too, so each side must also hold its rivals to less than
        # random players do. That is measured over all snapshots, since DQN never answers the fort.
        env, past = run.config.env.built, {rival: list(snapshots_of(run, rival).values())}
        easy, hard = (
            score(env, past, lineup, 256, 0, None, STEP_CAP)["teams"][rival]
            for lineup in (baseline_lineup("random", env), lineup_of(run))
        )
        print(f", holds the archive to {hard['return_mean']:.1f}, not {easy['return_mean']:.1f}")
        error = np.hypot(easy["episode_std"], hard["episode_std"]) / (256 * len(past[rival])) ** 0.5
        assert easy["return_mean"] - hard["return_mean"] > max(6, 5 * error)


def test_the_first_steps_run_and_rank_the_three_players(tmp_path):
    said = experiment("first_steps", tmp_path)
    lines = [line for line in said.splitlines() if line.startswith(("random", "DQN", "scripted"))]
    random, *dqn, scripted = (float(line.rpartition(": ")[2]) for line in lines)
    assert 10 * random < min(dqn) <= max(dqn) < scripted
    assert (tmp_path / "runs/first_steps/players.gif").stat().st_size


def test_a_thousand_members_learn_cartpole(tmp_path):
    run = trained(tmp_path, "env.name=classic/cartpole", "population=1024", "steps=20_000")
    ended = (row for row in run.metrics() if row["episode_return"] is not None)
    last = list({row["member"]: row["episode_return"] for row in ended}.values())
    print(f", returns of {np.mean(last):.0f} ± {np.std(last):.0f}")
    assert len(last) == 1024
    assert np.quantile(last, 0.05) > 44  # twice that of random play
