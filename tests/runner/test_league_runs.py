"""Stored leagues: their ratings, their logs, and runs that start from them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import popmarl
from popmarl import UserError, configure, train
from popmarl.arrays.trees import by_name
from popmarl.config.plan import make_plan
from popmarl.matches import round_robin
from popmarl.ratings import comparison
from popmarl.ratings.rated_players import rated_players
from popmarl.reports import groups
from popmarl.reports.run_logs import RunLogs
from popmarl.runner.resume_settings import config_for_resume
from popmarl.storage.folder import Folder
from tests.runner.test_run import without_clock
from tests.test_formats import SAMPLES
from tests.toys import Habit

pytestmark = pytest.mark.promise

ROUND = 64
KUHN = {
    "steps": 12 * ROUND,
    "devices": 2,
    "learner": {"num_envs": 16, "rollout_length": 4, "learning_rate": [0.02, 0.03], "memory": 3},
    "league": {"snapshots": 4, "snapshot_every": 2 * ROUND, "panel_every": 4 * ROUND},
    "pbt": {"enabled": True, "every": 4 * ROUND},
    "log": {"every": 2 * ROUND},
}


@pytest.fixture(scope="module")
def kuhn_run(tmp_path_factory):
    config = configure("kuhn-poker", **KUHN, **{"league.evaluation_games": 32})
    return train(config, tmp_path_factory.mktemp("runs") / "kuhn")


@pytest.fixture(scope="module")
def rated(kuhn_run):
    return kuhn_run.league()


def events(run, kind):
    lines = map(json.loads, (run.path / "league.jsonl").read_text().splitlines())
    return [line for line in lines if line["event"] == kind]


def weights(policy):
    return np.concatenate([np.ravel(x) for x in by_name(policy.params).values()])


def test_a_resumed_league_keeps_its_opponents_ratings_and_lineage(kuhn_run, tmp_path):
    resumed = train(configure(kuhn_run.config, steps=5 * ROUND, horizon=12 * ROUND), tmp_path)
    rows, league = without_clock(resumed.resume(steps=12 * ROUND))
    assert league == without_clock(kuhn_run)[1]
    assert rows[-12:] == without_clock(kuhn_run)[0][-12:]


def test_a_run_of_format_1_starts_with_an_empty_ladder_and_a_later_one_keeps_its_own(kuhn_run):
    league = popmarl.load(SAMPLES / "1/run")._state.league
    assert league.payoff.games.any()
    assert not any(x.any() for x in league.ladder)
    assert all(x.any() for x in popmarl.load(kuhn_run.path)._state.league.ladder)


def test_the_log_says_who_copied_whom_and_why(kuhn_run):
    panel = {(e["steps"], e["team"], e["member"]): e["score"] for e in events(kuhn_run, "panel")}
    rates = {(r["steps"], r["team"], r["member"]): r["learning_rate"] for r in kuhn_run.metrics()}
    copies = events(kuhn_run, "copy")
    assert (len(panel), len(copies)) == (3 * 2 * 2, 3 * 2)
    for copy in copies:
        child, parent = ((copy["steps"], copy["team"], copy[who]) for who in ("member", "parent"))
        assert copy["score"] == panel[child] <= panel[parent] == copy["parent_score"]
        rate = copy["hyperparameters"]["learning_rate"]
        assert np.isclose(
            np.clip([0.8 * rates[parent], 1.2 * rates[parent]], 0.02, 0.03), rate
        ).any()
        assert rates.get((child[0] + 2 * ROUND, *child[1:]), rate) == rate
    shown = [row["steps"] for row in kuhn_run.metrics() if row["return_against_random"] is not None]
    assert set(shown) == {4 * ROUND, 8 * ROUND, 12 * ROUND}


def test_the_exact_table_is_what_sampled_games_tend_to(kuhn_run, rated):
    """The players have memory, which the exact computation must carry as a game does."""
    sides = ([x.policy for x in rated_players([kuhn_run], t, None)] for t in ("first", "second"))
    sampled = round_robin.play(kuhn_run.plan.env, list(sides), (0, 1), 40_000, 0).outcomes.mean(-1)
    assert np.ptp(sampled) > 0.05
    np.testing.assert_allclose(rated["win_rates"], sampled, atol=0.007)


def test_the_command_prints_the_json_of_the_api_or_tables(command, kuhn_run, rated):
    status, out, _ = command("league", kuhn_run.path, "--json")
    assert (status, json.loads(out)) == (0, rated)
    assert rated["players"]["first"][:3] == ["first/0", "first/1", "first/0@0"]
    assert list(rated["strategies"]["first"]) == ["0", "0pb", "1", "1pb", "2", "2pb"]
    assert list(rated["strategies"]["second"]) == ["0b", "0p", "1b", "1p", "2b", "2p"]
    table, (first, second) = np.array(rated["win_rates"]), rated["mixture"].values()
    # No player of the table gains more than a best response would. A win is worth 4.
    assert 4 * ((table @ second).max() - (first @ table).min()) <= rated["nash_conv"] + 1e-5
    assert rated["nash_conv"] <= min(rated["members_nash_conv"])
    assert rated["value"] == pytest.approx(4 * (first @ table @ second) - 2)

    out = command("league", kuhn_run.path, "--snapshots", 2)[1]
    assert all(word in out for word in ("first/0@0", f"@{12 * ROUND}", "α-rank", "NashConv"))
    assert out.count("first/") == 4


def test_a_snapshot_plays_under_the_name_that_the_league_gives_it(kuhn_run):
    scores = kuhn_run.evaluate(
        policy=f"{kuhn_run.path}:first/0@0", against="random", episodes=40_000
    )
    assert scores["teams"]["first"]["return_mean"] == pytest.approx(1 / 8, abs=0.03)
    with pytest.raises(UserError, match="Unknown snapshot '0@1'"):
        kuhn_run.policy("first", "0@1")


def test_a_requeued_command_outlives_the_source_of_its_frozen_team(kuhn_run, tmp_path):
    source = shutil.copytree(kuhn_run.path, tmp_path / "source")
    teams = {"first": {"init_from": source, "frozen": True}}
    (folder := Folder(tmp_path / "run")).claim(
        make_plan(first := configure("kuhn-poker", teams=teams)), []
    )
    shutil.rmtree(source)
    assert (
        config_for_resume(folder, configure("kuhn-poker", teams=teams)).to_toml() == first.to_toml()
    )


def test_a_copy_of_a_run_is_not_a_second_seed(kuhn_run, tmp_path):
    runs = [kuhn_run, popmarl.load(shutil.copytree(kuhn_run.path, tmp_path / "copy"))]
    assert comparison.methods(runs) == [[0], [1]]
    assert list(map(len, groups.grouped([RunLogs(run, False) for run in runs]))) == [1, 1]
    assert comparison.by_method([{}] * 4, [1, 2, 2, 1], list(map(Path, "abcd"))) == [[0, 1], [2, 3]]


def test_a_rerun_with_more_seeds_lends_none_to_the_first_run():
    runs = [("old", 0), ("old", 1), ("new", 0), ("new", 1), ("new", 2), ("more", 3)]
    folders = [Path(name, f"seed-{seed}") for name, seed in runs]
    assert comparison.by_method([{}] * 6, [x[1] for x in runs], folders) == [[0, 1, 5], [2, 3, 4]]


@pytest.mark.slow
def test_a_run_starts_from_another_and_a_frozen_team_outlives_its_source(kuhn_run, tmp_path):
    source = shutil.copytree(kuhn_run.path, tmp_path / "source")
    teams = {
        "first": {"init_from": f"{source}:first/1", "frozen": True},
        "second": {"init_from": source, "learner": {"memory": 3, "learning_rate": [0, 0, 0.1]}},
    }
    settings = {"steps": 1, "population": 3, "league": {"matchmaking": "latest", "panel_every": 0}}
    train(configure("kuhn-poker", teams=teams, devices=1, **settings), tmp_path / "run")
    shutil.rmtree(source)
    run = popmarl.load(tmp_path / "run").resume(steps=2000)

    def same(team, new, old):
        return np.array_equal(weights(run.policy(team, new)), weights(kuhn_run.policy(team, old)))

    assert [same("first", member, 1) for member in range(3)] == [True] * 3
    assert [same("second", member, member % 2) for member in range(3)] == [True, True, False]
    assert {row["team"] for row in run.metrics()} == {"second"}
    assert run.evaluate(against=kuhn_run, episodes=8)["teams"].keys() == {"first", "second"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "don't fit this team's learner"),
        ({"learner": {"memory": 3, "network.activation": "tanh"}}, "don't fit"),
        ({"learner": "dqn"}, "The weights of ppo"),
        ({"env": "games/matrix", "learner.network.hidden": [7]}, "don't fit"),
        ({"teams.first.init_from": "nowhere"}, "teams.first.init_from: 'nowhere' names no player"),
    ],
)
def test_weights_that_do_not_fit_are_refused_before_anything_is_written(
    settings, message, kuhn_run, tmp_path
):
    config = configure(
        configure("kuhn-poker", teams={"first": {"init_from": kuhn_run}}), **settings
    )
    with pytest.raises(UserError, match=message):
        train(configure(config, seed=[1, 2]), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_script_for_kuhn_poker_is_an_equilibrium_and_can_be_a_frozen_team(tmp_path):
    teams = {"second": {"init_from": "scripted", "frozen": True}}
    league = {"fixed": "scripted", "panel_every": 0}
    config = configure(env="games/kuhn_poker", learner=Habit, teams=teams, league=league, steps=16)
    rated = train(config, tmp_path).league()
    assert rated["players"]["second"] == ["second/0", "second/1", "scripted"]
    assert rated["team_returns"]["first"][-1][-1] == pytest.approx(-1 / 18, abs=0.003)
    assert [side[-1] for side in rated["mixture"].values()] == [0, 0]  # it is not the run's own
    script = {team: strategies[-1] for team, strategies in rated["player_strategies"].items()}
    assert script["first"]["2"][1] == pytest.approx(3 * script["first"]["0"][1], abs=0.02)
    assert script["second"]["1b"][1] == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.slow
def test_runs_that_differ_only_in_their_seed_are_compared_as_one_method(command, tmp_path):
    payoffs = np.subtract.outer(np.arange(101), np.arange(101))
    base = {"env": {"name": "games/matrix", "payoffs": payoffs}, "steps": 16, "devices": 1}
    base["league"] = {"symmetric": True, "panel_every": 0}
    actions = []
    for drift, seeds in ((0, [1, 2, 3]), (1, [4, 5])):
        config = configure(learner={"name": Habit, "drift": drift}, seed=seeds, **base)
        runs = train(config, tmp_path / str(drift))
        actions.append([np.mean([run.policy("second", m).params for m in (0, 1)]) for run in runs])
    status, out, _ = command("league", tmp_path / "0", tmp_path / "1", "--trust", "--json")
    (pair,) = json.loads(out)["comparisons"]
    assert (status, len(pair["runs"]), len(pair["against"])) == (0, 3, 2)
    assert pair["win_rate"] == pytest.approx(
        0.5 + (np.mean(actions[0]) - np.mean(actions[1])) / 200
    )
    # The best of a run's players is still so far from action 100, on both sides.
    best = max(runs[0].policy("first", member).params for member in (0, 1, "0@0"))
    assert json.loads(out)["nash_conv_by_run"][str(runs[0].path)] == pytest.approx(
        2 * (100 - best), abs=0.01
    )
    assert "--trust" in command("league", tmp_path / "0")[2]
    assert "--trust" in command("train", "matrix", f"teams.first.init_from={runs[0].path}")[2]
    assert "named twice" in command("league", tmp_path / "0", tmp_path / "0/seed-1", "--trust")[2]


@pytest.mark.slow
def test_exploiters_do_not_stand_for_their_run(tmp_path):
    league = {"matchmaking": "alphastar", "symmetric": True}
    config = configure(env="games/matrix", learner=Habit, league=league, steps=1, devices=1)
    run = train(config, tmp_path)
    assert [x.compared for x in rated_players([run], "second", 0)] == [True, False]


def test_the_interval_between_methods_covers_the_truth_and_needs_two_seeds():
    rng, groups = np.random.default_rng(0), [[0, 1, 2, 3], [4, 5, 6, 7, 8]]
    covered = []
    for strengths in rng.normal(0, 0.02, (1000, 9)):
        scores = 0.5 + strengths[:, None] - strengths
        low, high = comparison.compare("abcdefghi", groups, scores)[0]["interval"]
        covered.append(low < 0.5 < high)
    assert 0.95 <= np.mean(covered) < 0.995
    assert comparison.compare("abc", [[0], [1, 2]], scores)[0]["interval"] is None


def test_a_sampled_round_robin_has_intervals_that_shrink_with_more_episodes(duel_run, kuhn_run):
    few, many = (duel_run.league(episodes=n, snapshots=1) for n in (16, 1024))
    assert np.shape(few["win_rates"]) == (4, 4)
    widths = [np.diff(result["elo_intervals"]["right"]).mean() for result in (few, many)]
    assert 4 < widths[0] / widths[1] < 16
    assert "nash_conv" not in few
    with pytest.raises(UserError, match=r"differ in their \[env\] settings"):
        duel_run.league(kuhn_run)
