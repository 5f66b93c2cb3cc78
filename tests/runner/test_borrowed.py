"""A run that is killed before its first checkpoint goes on without the runs that it took from."""

import shutil

import numpy as np
import pytest

import popmarl
from popmarl import configure, train
from popmarl.config.plan import make_plan
from popmarl.runner import memory_check
from popmarl.runner.borrowed import borrow, keep
from popmarl.runner.run import resume_folder
from popmarl.storage.folder import Folder
from tests.runner.test_run import without_clock
from tests.toys import SMALL_PPO, duel


class Killed(popmarl.Callback):
    def on_start(self, run):
        raise OSError("killed")


@pytest.mark.promise
def test_every_seed_starts_from_the_same_weights_once_their_source_is_gone(
    duel_run, tmp_path, monkeypatch
):
    """The second seed is in a later batch, and so has no folder yet."""
    monkeypatch.setattr(memory_check, "file_limit", lambda: 128 + 4)
    source = shutil.copytree(duel_run.path, tmp_path / "source")
    teams = {
        "left": {"init_from": str(source)},
        "right": {"init_from": str(source), "frozen": True},
    }
    partners = {"pool": f"{source}:left/1", "learner": SMALL_PPO}
    config = duel(steps=40, population=3, seed=[1, 2], devices=1, teams=teams, partners=partners)
    unbroken = train(config, tmp_path / "unbroken", trust=True)
    with pytest.raises(OSError, match="killed"):
        train(config, tmp_path / "run", trust=True, callbacks=[Killed])
    assert not (tmp_path / "run/seed-2").exists()
    shutil.rmtree(source)
    alone = shutil.copytree(tmp_path / "run/seed-1", tmp_path / "alone")
    resumed = [*resume_folder(tmp_path / "run", {}, True), *resume_folder(alone, {}, True)]
    assert list(map(without_clock, resumed)) == list(map(without_clock, [*unbroken, unbroken[0]]))


def test_the_copy_serves_other_hyperparameters_but_no_other_source(duel_run, tmp_path):
    source = shutil.copytree(duel_run.path, tmp_path / "source")
    config = duel(population=1, teams={"left": {"init_from": f"{source}:left/2"}})
    plan, folder = make_plan(config), Folder(tmp_path)
    keep(first := borrow(plan, folder, trust=True), plan, folder)
    shutil.rmtree(source)
    slower = make_plan(configure(config, learner={"learning_rate": 1e-9}))
    np.testing.assert_equal(borrow(slower, folder, trust=True), first)
    other = make_plan(configure(config, teams={"left": {"init_from": f"{source}:left/1"}}))
    with pytest.raises(popmarl.UserError, match="init_from"):
        borrow(other, folder, trust=True)
    data = folder.borrowed.read_bytes()
    folder.borrowed.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    with pytest.raises(popmarl.UserError, match="init_from"), pytest.warns(match="is damaged"):
        borrow(plan, folder, trust=True)
