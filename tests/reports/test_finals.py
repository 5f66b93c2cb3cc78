"""Final scores, of learners whose play in training says nothing about their policies."""

import dataclasses
import shutil

import jax.numpy as jnp
import numpy as np
import pytest

import popmarl
from popmarl import Box, Discrete, Step, Team, configure, train
from popmarl.learners.protocol import Choice
from popmarl.reports.run_logs import RunLogs
from tests.reports.made_up import made_up, read_sheets
from tests.toys import Duel, Habit, Pick, seen_by


@dataclasses.dataclass(frozen=True)
class Explorer(Habit):
    """In training it always plays 0, which in `Pick` pays nothing."""

    greedy_by_default = True

    def act(self, team, policy, memory, observation, key, greedy):
        return Choice(jnp.full(observation.active.shape, policy * greedy))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    config = configure(env=Pick, learner=Explorer, seed=[1, 2, 3], steps=32, devices=1)
    return train(config, tmp_path_factory.mktemp("seeds"))


def test_final_scores_are_what_the_policies_earn_without_exploration(runs, tmp_path):
    path = shutil.copytree(runs[0].path.parent, tmp_path / "seeds")
    shutil.rmtree(path / "seed-3/checkpoints")
    (path / "seed-4").mkdir()
    with pytest.warns(UserWarning, match="seed-3 has no checkpoint|seed-4 has no run.json"):
        page = popmarl.report(path, out=tmp_path / "a.html", trust=True, csv=tmp_path / "csv")
    sheets = read_sheets(tmp_path / "csv")
    habits = [[int(run.policy(member=n).params) for n in range(2)] for run in runs]
    assert {row["episode_return"] for row in runs[0].metrics()} == {0}
    (row,) = sheets["final-scores-player"]
    assert [float(row[f"seed {n}"]) for n in (1, 2)] == np.mean(habits[:2], 1).tolist()
    assert (row["seed 3"], row["seeds"], float(row["value"])) == ("", "2", np.mean(habits[:2]))
    assert float(row["mean"]) == np.mean(habits[:2])
    assert float(row["std"]) == pytest.approx(np.mean(habits[:2], 1).std(ddof=1))
    members = sheets["first-run-members-player"]
    assert [float(x["return"]) for x in members] == sorted(habits[0], reverse=True)
    dots = sheets["sweep-by-learning_rate-player-final-return"]
    scored = [float(x["value"]) for x in dots if x["line"] == "member" and x["value"]]
    assert scored == np.ravel(habits[:2]).tolist()
    assert {x["seeds"] for x in sheets["curves-player-episode_return"]} == {"3"}
    text = page.read_text("utf-8")
    assert ("seed-3 has no checkpoint" in text, "seed-4 has no run.json" in text) == (True, True)


def test_a_run_that_cannot_play_has_no_final_scores(runs, tmp_path):
    with pytest.warns(UserWarning, match="A run has no final scores.*trust"):
        page = popmarl.report(runs[0].path.parent, out=tmp_path / "a.html", csv=tmp_path / "csv")
    assert not [
        name for name in read_sheets(tmp_path / "csv") if "final" in name or "table" in name
    ]
    assert "--trust" in page.read_text("utf-8") or "`trust=True`" in page.read_text("utf-8")


def test_rivals_are_scored_against_random_players_to_the_digit_of_eval(duel_run):
    finals = RunLogs(duel_run, trust=False, episodes=8).finals
    expected = duel_run.evaluate(against="random", episodes=8)["teams"]
    assert {team: x.scores.tolist() for team, x in finals.of_members.items()} == {
        team: x["members"] for team, x in expected.items()
    }


class HeadStart(Pick):
    """The higher number wins by its lead, and the first seat gets 50 more."""

    teams = tuple(Team(name, 1, Box((1,)), Discrete(21)) for name in ("first", "second"))

    def reset(self, key):
        return jnp.float32(0)

    def observe(self, state):
        return {team.name: seen_by(team, 1.0) for team in self.teams}

    def step(self, state, actions, key):
        lead = (actions["first"] - actions["second"]).astype(jnp.float32)
        return Step(lead[0], {"first": lead + 50, "second": -lead - 50}, True, False)

    def outcome(self, state):
        return (jnp.sign(state) + 1) / 2

    def statistics(self, state):
        return {"margin": jnp.abs(state)}


def test_one_population_is_scored_in_every_seat_and_a_seed_by_its_mixture(tmp_path):
    """Random play averages 10, and the equilibrium is the member with the highest number."""
    league = {"symmetric": True, "matchmaking": "nash"}
    config = configure(env=HeadStart, learner=Habit, league=league, population=3, steps=32)
    runs = train(configure(config, seed=[1, 2], devices=1), tmp_path / "seeds")
    page = popmarl.report(*runs, out=tmp_path / "a.html", csv=tmp_path / "csv")
    sheets = read_sheets(tmp_path / "csv")
    leads = np.array([[int(x.policy(member=n).params) - 10 for n in range(3)] for x in runs])
    measure = "return against random over all seats"
    members = [float(x[measure]) for x in sheets["first-run-members-first"]]
    assert members == pytest.approx(sorted(leads[0], reverse=True), abs=1)
    (row,) = sheets["final-scores-first"]
    assert (leads.max(1) - leads.mean(1)).max() > 3
    assert [float(row[f"seed {n}"]) for n in (1, 2)] == pytest.approx(leads.max(1), abs=1)
    assert "that of its result, the mixture" in page.read_text("utf-8")
    margins = np.abs(leads.max(1)[:, None] - np.arange(-10, 11)).mean(1)
    (row,) = (x for x in sheets["final-statistics-first"] if x["statistic"] == "margin")
    found = [float(row[x]) for x in ("seed 1", "seed 2", "mean")]
    assert found == pytest.approx([*margins, margins.mean()], abs=0.4)


def test_a_lone_team_has_no_exploiters_whatever_its_matchmaker(tmp_path):
    settings = {"env": "cartpole", "population": 6, "league": {"matchmaking": "alphastar"}}
    path = made_up(tmp_path, lambda *_: {"episode_return": 0}, **settings)
    assert RunLogs(path, trust=False).ranked.all()


def test_exploiters_count_in_no_curve_of_results(tmp_path):
    """Of six members, 0 and 3 are main agents. The game's code is not trusted."""

    def figures(team, member, steps):
        return {"episode_return": member, "return_against_random": member, "loss": member}

    settings = {"env": Duel, "population": 6, "league": {"matchmaking": "alphastar"}}
    paths = [made_up(tmp_path / str(n), figures, seed=n, **settings) for n in (1, 2)]
    popmarl.report(*paths, out=tmp_path / "a.html", csv=tmp_path / "csv")
    sheets = read_sheets(tmp_path / "csv")
    means = {
        name: {x["value"] for x in rows} for name, rows in sheets.items() if "value" in rows[0]
    }
    assert means.pop("first-run-diagnostics-loss") == {"2.5"}
    assert list(means.values()) == [{"1.5"}] * 6
    assert [x["member"] for x in sheets["first-run-members-left"] if x["exploiter"] == "0"] == [
        "0",
        "3",
    ]
