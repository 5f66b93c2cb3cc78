import base64
import functools
import json
import re
import shutil
import sys

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import popmarl
from popmarl import configure, train
from popmarl.config.plan import make_plan
from popmarl.reports import charts
from popmarl.reports.estimates import interquartile_mean, over_seeds
from popmarl.storage.folder import Folder
from tests.toys import Habit

MARKUP = "<b>$x^&amp;{{1}}"


def headings(page):
    return re.findall(r"<h3>(.*?)</h3>", page)


def text_of(page):
    return " ".join(re.sub(r"<[^>]*>", " ", page).split())


@pytest.fixture(scope="module")
def league_run(tmp_path_factory):
    """Each member always plays one action, and the higher action wins by the difference."""
    payoffs = np.subtract.outer(np.arange(11), np.arange(11))
    config = configure(
        env={"name": "games/matrix", "payoffs": payoffs},
        learner=Habit,
        steps=64,
        devices=1,
        league={"panel_every": 32, "evaluation_games": 4},
        pbt={"enabled": True, "every": 32},
        log={"name": MARKUP},
    )
    return train(config, tmp_path_factory.mktemp("runs") / "<i>league")


def test_the_page_has_every_part_loads_nothing_and_keeps_text_as_text(league_run, tmp_path):
    page = popmarl.report(league_run, out=tmp_path / "a b/é.html").read_text("utf-8")
    parts = ["Learning curves", "Against fixed opponents", "Ratings", "Win rates", "PBT lineage"]
    assert headings(page)[:7] == ["Exploitability", *parts, "Members"]
    loaded = set(re.findall(r'(?:src|href)="([^";]*)', page))
    assert loaded == {"data:image/svg+xml", "data:text/csv"}
    assert page.count(">CSV</a>") == page.count("<figure>") + page.count("<table")
    assert "which train together and are not independent seeds" in page
    assert not re.search(r"<script|<b>|<i>league", page)
    assert "&lt;b&gt;$x^&amp;amp;{{1}}" in page

    first, second = (league_run.policy(team, 1).params for team in ("first", "second"))
    last_cell = re.findall(r'<td style="background[^>]*>(\d+)</td>', page)[-1]
    assert int(last_cell) == 50 + 5 * (first - second)


def test_a_run_that_is_going_gets_its_statistics_and_a_fresh_replay(command, tiny_run, tmp_path):
    path = shutil.copytree(tiny_run.path, tmp_path / "going")
    (path / "replay.gif").unlink()
    log = (path / "metrics.jsonl").read_bytes()
    (path / "metrics.jsonl").write_bytes(log[: len(log) * 3 // 5])
    assert command("report", path)[:2] == (0, "report.html\n")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "of its 240 steps" in page
    behaviour = page.split("<h3>Behaviour")[1].split("<h3>")[0]
    assert "<figcaption>fort</figcaption>" in behaviour
    assert behaviour.count("One seed, so no interval") == 1
    results = " and ".join(tiny_run.policy(team).name for team in ("hiders", "seekers"))
    assert f"{results}, in 64 episodes" in page.split("<h3>Places")[1]
    places = re.findall("<figcaption>Where (.*?)<", page)
    assert places == ["the hiders go", "the seekers go", "each box ends up", "each ramp ends up"]
    assert base64.b64decode(re.search(r'gif;base64,([^"]*)', page)[1]).startswith(b"GIF8")

    shutil.rmtree(path / "checkpoints")
    (path / "metrics.jsonl").unlink()
    with pytest.warns(UserWarning, match="going has no checkpoint yet"):
        assert command("report", path)[:2] == (0, "report-2.html\n")
    assert "has no checkpoint yet" in (tmp_path / "report-2.html").read_text("utf-8")


def test_a_strangers_run_is_reported_without_its_code(command, duel_run, tmp_path):
    path = shutil.copytree(duel_run.path, tmp_path / "theirs")
    for file in (path / "config.toml", path / "run.json"):
        file.write_text(file.read_text().replace("tests.toys:Duel", "stranger:Game"))
    (tmp_path / "stranger.py").write_text("raise SystemExit('imported')")
    assert command("report", path)[0] == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("Learning curves" in page, "--trust" in page) == (True, True)
    assert "stranger" not in sys.modules


def test_runs_that_differ_only_in_their_seed_are_a_group(duel_run, scored_as_logged, tmp_path):
    scores = {(1, seed): x for seed, x in enumerate([0, 2, 4, 100])} | {(2, 7): 9}
    for (epochs, seed), score in scores.items():
        path = shutil.copytree(duel_run.path, tmp_path / f"{epochs}-{seed}")
        config = configure(duel_run.config, seed=seed, learner={"epochs": epochs})
        Folder(path).store(make_plan(config))
        rows = (row | {"episode_return": score + row["member"] - 1} for row in duel_run.metrics())
        (path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    page = popmarl.report(*sorted(tmp_path.iterdir()), out=tmp_path / "a.html").read_text("utf-8")
    assert "learner.epochs=1 3 0 to 100 26.5 ± 49 480 0:&nbsp;0, 1:&nbsp;2" in text_of(page)
    assert "learner.epochs=2 9 one seed 9 480" in text_of(page)
    assert "<h1>A comparison of runs in tests.toys:Duel</h1>" in page
    curves = text_of(page.split("<h3>Curves")[1].split("</figure>")[0])
    assert "learner.epochs=1 (4 seeds) learner.epochs=2 (1 seed)" in curves
    assert re.search("interval over 4 seeds.*One seed gives none.*differ in learning_rate", curves)
    # Member 2 scores 1 more than its seed's mean. The best is listed first.
    assert "In the group learner.epochs=1" in text_of(page)
    assert "learning_rate score low high 0.003 4 1 101 0.002 3 0 100" in text_of(page)


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=30))
def test_the_interquartile_mean_is_scipys(values):
    expected = scipy.stats.trim_mean(values, 0.25)
    assert interquartile_mean(np.array(values)) == pytest.approx(expected, abs=1e-6)


def test_the_interval_is_that_of_scipys_bootstrap():
    values = np.random.default_rng(2).exponential(size=12)
    iqm = functools.partial(scipy.stats.trim_mean, proportiontocut=0.25)
    expected = scipy.stats.bootstrap([values], iqm, method="percentile", random_state=0)
    assert over_seeds(values)[1:] == pytest.approx(expected.confidence_interval, rel=0.05)


def test_the_interval_covers_the_truth_about_as_often_as_it_says():
    _, low, high = over_seeds(np.random.default_rng(1).normal(size=(400, 20)))
    assert 0.91 < ((low < 0) & (high > 0)).mean() < 0.98


def test_a_line_of_descent_takes_its_founders_colour():
    copies = [{"steps": 1, "member": 0, "parent": 2}, {"steps": 2, "member": 1, "parent": 0}]
    svg = base64.b64decode(charts.lineage("", copies, 3, 4).source.partition(",")[2]).decode()
    assert [svg.count(charts.colour(founder, 3)) for founder in range(3)] == [1, 1, 3]
