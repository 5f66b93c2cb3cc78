"""Every snippet in the manual, page by page and in order, in an empty folder."""

import functools
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

import popmarl
from popmarl.runner import configure
from tests.commands import ROOT
from tests.test_docs import PAGES, blocks

SETTING_UP = ("python3 -m venv", ". .venv", "pip install")  # which .ci/run does
SCRIPTS = ("python experiments/", "python benchmarks/", "sbatch experiments/")  # run elsewhere


def run_page(page, command, languages="python|sh|toml|text"):
    names, text = {"__name__": "example"}, page.read_text("utf-8")
    for language, code in re.findall(rf"```({languages})\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
        elif language == "text":
            Path("arena.txt").write_text(code, "utf-8")
        elif language == "toml":
            Path("my_run.toml").write_text(code, "utf-8")
            popmarl.configure("my_run.toml")
        else:
            for line in (
                code.replace("\\\n", " ").replace(" && .venv/bin/popmarl", "\npopmarl").splitlines()
            ):
                run_line(line, command)


def run_line(line, command):
    program, *words = shlex.split(line, comments=True)
    if line.startswith(SCRIPTS):
        assert (ROOT / words[0]).is_file()
    elif not line.startswith(SETTING_UP):
        assert program == "popmarl", line
        alone = ["--dry-run"] * ("distributed." in line)  # it would wait for the others
        status, _, said = command(*words, *alone)
        # Without a terminal, `play` stops after it has found the game and the players.
        assert "terminal" in said if words[0] == "play" else status == 0, (line, said)


@pytest.fixture
def one_round(monkeypatch):
    """Both the command and `popmarl.configure` go through here."""

    def shortened(source, overrides, trust, join, usual=configure.config_from):
        return usual(source, {**overrides, "steps": 1} if join else overrides, trust, join)

    monkeypatch.setattr(configure, "config_from", shortened)


def pages_with(text):
    return [pytest.param(x, id=x.name) for x in PAGES if text in x.read_text("utf-8")]


@pytest.mark.slow
@pytest.mark.parametrize("page", pages_with("```"))
def test_every_snippet_runs_when_training_is_cut_to_one_round(page, command, one_round):
    run_page(page, command)


@pytest.mark.promise
@pytest.mark.parametrize("page", [x for x in pages_with("```python") if x.id != "runs.md"])
def test_so_does_the_python_alone(page, command, one_round):
    """That of `runs.md` reads what its commands wrote."""
    run_page(page, command, "python")


@pytest.mark.slow
def test_the_example_script_runs_when_cut_to_one_round(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["self_play.py"])
    monkeypatch.setattr(popmarl, "configure", functools.partial(popmarl.configure, steps=1))
    runpy.run_path(str(ROOT / "experiments/self_play.py"))
    assert "seekers against random: mean return" in capsys.readouterr().out


@pytest.mark.slow
def test_the_example_environment_trains(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/new-environment.md", "python")[0], {"__name__": "example"})
    assert capsys.readouterr().out.count("'score'") == 2 * 4  # teams, and members


@pytest.mark.slow
def test_the_tutorials_league_finds_the_equilibrium_of_its_game(tmp_path, monkeypatch, capsys):
    """The kicker shoots left with p, and scores min(p, (1 − p) / 2), which is most at p = 1/3."""
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("docs/tutorial.md", "python")), {"__name__": "example"})
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(1 / 3, abs=0.04)


@pytest.mark.slow
def test_the_example_learner_learns_to_answer_rock_with_paper(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (code,) = (x for x in blocks("docs/new-learner.md", "python") if "class Reinforce" in x)
    exec(code, {"__name__": "example"})
    assert float(capsys.readouterr().out.split()[-1]) > 0.9
