"""Code that a settings file names is imported only with trust."""

import re
import sys

import pytest

from popmarl import UserError, configure
from popmarl.config.trust import code_to_use
from tests.toys import Counter, Duel

PLACES = [
    'env = "theirs:make"',
    '"env.name" = "theirs:make"',
    'learner.name = "theirs:make"',
    'learner.network = "theirs:make"',
    'learner.optimizer = { name = "theirs:make" }',
    'teams.first.learner = "theirs:make"',
    'teams.first.learner.network.kind = "theirs:make"',
    'partners = { pool = "runs/a", learner = "theirs:make" }',
    'partners = { pool = "runs/a", learner.optimizer = "theirs:make" }',
    'league.matchmaking = "theirs:make"',
    'curriculum = "theirs:make"',
]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "theirs.py").write_text("from tests.toys import Duel as make")
    yield tmp_path / "config.toml"
    sys.modules.pop("theirs", None)


@pytest.mark.parametrize("line", PLACES)
def test_no_setting_in_a_file_imports_code(line, file):
    file.write_text(line)
    with pytest.raises(UserError, match=r"config.toml needs the code 'theirs:make'.*--trust"):
        configure(file, **({} if "env" in line else {"env": "levers"}))
    assert "theirs" not in sys.modules


@pytest.mark.parametrize("words", [[], ["--dry-run"], ["--resume", "--out=run"]])
def test_nor_does_the_command(words, file, command):
    file.write_text(PLACES[0])
    status, _, said = command("train", file.name, *words)
    assert (status, "--trust" in said, "theirs" in sys.modules) == (2, True, False)


@pytest.mark.parametrize("word", ["--trust", "env.name=theirs:make"])
def test_trust_or_naming_the_code_again_imports_it(word, file, command):
    file.write_text(PLACES[0] + '\nlearner = "tests.toys:Counter"')
    status, printed, _ = command(
        "train", file.name, word, "learner=tests.toys:Counter", "--dry-run"
    )
    assert (status, 'name = "theirs:make"' in printed) == (0, True)


def test_code_that_an_override_drops_needs_no_trust_and_is_not_imported(file):
    file.write_text('env = "theirs:make"\nlearner = { name = "ppo", network = "theirs:make" }')
    assert configure(file, env="cartpole", learner="dqn") == configure(
        env="cartpole", learner="dqn"
    )
    assert "theirs" not in sys.modules


@pytest.mark.parametrize(
    ("stored", "keyword"),
    [
        ({"env": {"name": "tired:Tiring"}}, "env=Tiring"),
        ({"env": {"name": "<Tiring object>"}}, "env=Tiring(...)"),
        ({"learner": {"network": {"kind": "mine:Net"}}}, "**{'learner.network': Net}"),
    ],
)
def test_a_stored_run_shows_the_keyword_that_passes_its_code(stored, keyword, tmp_path):
    with pytest.raises(UserError, match=re.escape(f"popmarl.load(path, {keyword})")):
        code_to_use(tmp_path, stored, False, {})


def test_naming_some_code_trusts_no_other(file):
    file.write_text('learner.network = "theirs:make"')
    with pytest.raises(UserError, match="theirs:make"):
        configure(file, env=Duel, learner=Counter)
