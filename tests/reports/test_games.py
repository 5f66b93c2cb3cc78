"""Labels, and reports on several games."""

import re

import numpy as np
import pytest
import scipy.stats

import popmarl
from popmarl.reports.estimates import over_games
from tests.reports.made_up import made_up, read_sheets
from tests.toys import Pick, Ticker

pytestmark = pytest.mark.usefixtures("scored_as_logged")


def runs_of(folder, scores, **settings):
    """A run for each score, whose seed is its place."""

    def run(seed, score):
        row = {"episode_return": score, "test_episode_return": score + 1}
        path = folder / str(len(list(folder.iterdir())))
        return made_up(path, lambda *_: row, seed=seed, population=1, **settings)

    folder.mkdir(exist_ok=True)
    return [run(seed, score) for seed, score in enumerate(scores)]


def reported(tmp_path, runs):
    page = popmarl.report(*runs, out=tmp_path / "report.html", csv=tmp_path / "csv")
    return page.read_text("utf-8"), read_sheets(tmp_path / "csv")


def test_the_interval_over_games_is_that_of_a_stratified_bootstrap():
    scores = list(np.random.default_rng(0).normal([[0], [1], [5]], 1, (3, 9)))

    def iqm(*games, axis=-1):
        return scipy.stats.trim_mean(np.concatenate(games, axis), 0.25, axis)

    theirs = scipy.stats.bootstrap(scores, iqm, method="percentile", rng=1).confidence_interval
    assert over_games(scores) == pytest.approx((iqm(*scores), *theirs), abs=0.05)
    # Games that differ widen no interval, as they would if all scores were resampled together.
    assert over_games([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)


def test_each_game_has_its_curves_and_methods_are_matched_by_their_labels(tmp_path):
    ours, runs = {"label": "<b>ours $x^"}, tmp_path / "runs"
    found = [
        *runs_of(runs, [10, 20], env=Pick, log=ours, learner={"learning_rate": 0.1}),
        *runs_of(runs, [0, 10], env=Pick, learner="dqn"),
        *runs_of(runs, [-500, -100], env=Ticker, log=ours, learner={"learning_rate": 0.2}),
        *runs_of(runs, [-400, -300], env=Ticker, learner="dqn"),
        *runs_of(runs, [9999], env=Ticker, learner="sac"),
        *runs_of(runs, [9999], env=Ticker, learner={"name": "sac", "batch_size": 3}),
    ]
    page, sheets = reported(tmp_path, found)
    assert re.findall("<h2>(.*?)</h2>", page)[1:] == ["tests.toys:Pick", "tests.toys:Ticker"]
    assert "<h1>A comparison of runs in 2 games</h1>" in page
    assert "<b>ours" not in page
    assert "final score in some game: learner.name=sac" in page
    # Scaled, ours has 0.5, 1, 0 and 1, and dqn 0, 0.5, 0.25 and 0.5. The middle two count.
    overall = {row["method"]: float(row["value"]) for row in sheets["IQM-over-the-games"]}
    assert overall == {ours["label"]: 0.75, "dqn": 0.375}
    curve = sheets["tests.toys-Pick-test-curves-player-test_episode_return"]
    assert {(row["line"], float(row["value"])) for row in curve} == {
        (ours["label"], 16),
        ("dqn", 6),
    }


def test_variants_of_a_game_share_a_chart_unless_each_has_several_methods(tmp_path):
    def variants(**settings):
        games = ({"name": Ticker, "clock": clock} for clock in (False, True))
        return [x for env in games for x in runs_of(tmp_path / "runs", [1], env=env, **settings)]

    one = variants(learner="dqn")
    assert "env.clock=true" in reported(tmp_path / "a", one)[0].split("<h2>Details")[0]
    page, _ = reported(tmp_path / "b", [*one, *variants(learner="sac")])
    assert "<h2>tests.toys:Ticker env.clock=true</h2>" in page


def test_in_one_game_a_label_names_its_method_and_settings_tell_namesakes_apart(tmp_path):
    def labelled(label, **learner):
        return runs_of(tmp_path / "runs", [1, 2], log={"label": label}, learner=learner)

    runs = [*labelled("A"), *labelled("B"), *labelled("C", clip=0.1), *labelled("C", clip=0.3)]
    _, sheets = reported(tmp_path, runs)
    names = [row["group"] for row in sheets["final-scores-player"]]
    assert names == ["A", "B", "C: learner.clip=0.1", "C: learner.clip=0.3"]
