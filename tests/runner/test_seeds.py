"""A list of seeds, trained in one program."""

import logging
import re
import shutil
import signal

import jax
import numpy as np
import pytest

import popmarl
from popmarl import Callback, UserError, configure, train
from popmarl.core.errors import Interrupted
from popmarl.runner import batch, memory_check
from popmarl.runner.run import resume_folder
from popmarl.runtime import memory
from popmarl.storage import checkpoints
from tests.runner.test_run import contents, without_clock
from tests.toys import Counter, Duel, Habit, Pick, duel
from tests.training.playing import lowered, play, play_seeds
from tests.training.test_data_parallel import LEAGUE, assert_agree
from tests.training.test_devices import races

ROUND, SEEDS = 16, [5, 2**32 - 1, 3]


def toy(**overrides):
    """Six rounds of a league that needs no rounding, with a save after each."""
    settings = {"env": Duel, "learner": {"name": Habit, "drift": 1}, "seed": SEEDS, "devices": 2}
    settings["league"] = {"snapshots": 3, "snapshot_every": 2 * ROUND, "panel_every": 0}
    settings |= {
        "steps": 6 * ROUND,
        "log": {"every": 2 * ROUND},
        "checkpoint": {"every_seconds": 0},
    }
    return configure(**settings | overrides)


@pytest.fixture(scope="module")
def together(tmp_path_factory):
    return train(toy(), tmp_path_factory.mktemp("together"))


def logs(runs):
    return list(map(without_clock, runs))


@pytest.mark.slow
def test_a_seed_logs_what_it_does_alone_and_can_go_on_alone(together, tmp_path):
    alone = train(toy(seed=SEEDS[1]), tmp_path / "alone")
    assert without_clock(alone) == without_clock(together[1]) != without_clock(together[0])
    seed = popmarl.load(shutil.copytree(together[1].path, tmp_path / "seed"), trust=True)
    assert logs([seed.resume(steps=8 * ROUND)]) == logs([alone.resume(steps=8 * ROUND)])


@pytest.mark.promise
def test_seeds_that_are_damaged_stay_as_they_are_while_the_others_go_on(together, tmp_path):
    path = shutil.copytree(together[0].path.parent, tmp_path / "seeds")
    (path / "seed-5/run.json").unlink()
    (path / "seed-3/metrics.jsonl").write_text("oops\n")
    before = [contents(path / name) for name in ("seed-5", "seed-3")]
    with (
        pytest.warns(UserWarning, match="A seed is left out"),
        pytest.raises(UserError, match=r"seed-5 has no run\.json.*\n.*seed-3/metrics.* is damaged"),
    ):
        resume_folder(path, {"steps": 8 * ROUND}, trust=True)
    assert popmarl.load(path / f"seed-{SEEDS[1]}", trust=True).steps == 8 * ROUND
    assert [contents(path / name) for name in ("seed-5", "seed-3")] == before


def test_a_seeds_key_is_the_one_that_a_trainer_takes(together):
    state = popmarl.Trainer(toy(seed=SEEDS[1])).init()
    assert np.array_equal(state.key, together[1]._state.key)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"tuning": "gpu", "devices": 2}, {"devices": 8, "devices_per_member": 2}], ids=str
)
def test_a_seeds_first_rounds_agree_alone_and_among_others(settings):
    """With a panel, PBT and a Nash mixture, each of which has a branch or a loop."""
    league = LEAGUE | {"matchmaking": "nash", "panel_every": 80}
    config = duel(league=league, pbt={"enabled": True, "every": 80})
    seeds, program = play_seeds(configure(config, seed=[7, 8, 9], **settings), 3)
    assert_agree(seeds[2], play(configure(config, seed=9, devices=1), 3))
    assert seeds[2][1].standings.met.tolist() == [False, True, False]
    assert "devices_per_member" not in settings or races(program.as_text()) == []


def test_under_vmap_the_panel_is_still_a_branch():
    config = toy(league={"panel_every": 3 * ROUND}, pbt={"enabled": True}, tuning="gpu", devices=1)
    one, many = (lowered(configure(config, seed=seed)).as_text() for seed in (1, "1..7"))
    assert "tensor<7x" in many
    assert many.count("stablehlo.case") == one.count("stablehlo.case") > 0


@pytest.mark.parametrize("fatal_save", [2, 8, pytest.param(18, marks=pytest.mark.slow)])
def test_seeds_that_die_between_their_saves_resume_to_the_same_logs(
    fatal_save, together, tmp_path, monkeypatch
):
    """One has then saved a round more than another, which at first has no save at all."""
    save, calls = checkpoints.save, iter(range(1, 100))

    def dying(*arguments):
        if next(calls) == fatal_save:
            raise OSError("killed")
        save(*arguments)

    monkeypatch.setattr(checkpoints, "save", dying)
    with pytest.raises(OSError, match="killed"):
        train(toy(), tmp_path)
    assert len({checkpoints.latest(path / "checkpoints") for path in tmp_path.glob("seed-*")}) == 2
    assert logs(train(toy(), tmp_path, resume=True)) == logs(together)


@pytest.mark.slow
def test_seeds_that_do_not_fit_at_once_go_in_equal_batches_of_one_program(
    together, tmp_path, monkeypatch, capsys, caplog
):
    monkeypatch.setattr(memory_check, "file_limit", lambda: 128 + 4 * 2)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        assert logs(train(toy(), tmp_path)) == logs(together)
    assert re.findall(r"(\d) of 3 seeds at once", capsys.readouterr().out) == ["2", "1"]
    assert caplog.text.count("Compiling jit(scan)") == 1


def test_as_many_seeds_go_at_once_as_memory_allows(command, monkeypatch):
    """A seed's replay is 54 MB, and twice that as it is saved. A third of the memory is spare."""
    words = "env.name=classic/cartpole learner.name=dqn learner.replay=1e6 population=1 devices=2"
    monkeypatch.setattr(memory, "host_memory", lambda: 4e9)
    status, out, _ = command("train", *words.split(), "seed=1..64", "--dry-run")
    assert (status, "Seeds: 22 at once, in 3 batches." in out) == (0, True)
    assert "device 1: member 0, for seeds 12 to 22\n" in out


@pytest.mark.slow
def test_only_the_first_seeds_get_a_gif_but_none_is_left_stale(tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "_GIFS", 1)
    monkeypatch.setattr(batch, "watch", lambda run, out, policy: out.write_text(str(run.steps)))
    config = configure(env="classic/cartpole", learner=Counter, seed=[1, 2, 3], steps=36, devices=1)
    runs = train(config, tmp_path)
    runs[2].folder.gif.write_text("someone else's")
    resume_folder(tmp_path, {"steps": 72}, trust=True)
    gifs = {path.parent.name: path.read_text() for path in tmp_path.glob("*/replay.gif")}
    assert gifs == {"seed-1": "72", "seed-3": "72"}
    assert (tmp_path / "seed-3/replay-earlier.gif").read_text() == "someone else's"


class Following(Callback):
    def __init__(self):
        self.heard, self.ends = [], []

    def on_log(self, rows):
        self.heard.append((rows[0]["seed"], rows[0]["steps"]))
        return self.heard[-1] == (5, 2 * ROUND)

    def on_end(self, run, error):
        self.ends.append((run.config.seed, run.steps, error))


def test_a_callback_is_told_the_seed_and_stops_just_that_one(together, tmp_path):
    runs = train(toy(), tmp_path, callbacks=[following := Following()])
    assert [run.steps for run in runs] == [2 * ROUND, 6 * ROUND, 6 * ROUND]
    assert following.heard[:4] == [*((seed, 2 * ROUND) for seed in SEEDS), (SEEDS[1], 4 * ROUND)]
    assert set(following.ends) == {(run.config.seed, run.steps, None) for run in runs}
    assert logs(train(toy(), tmp_path, resume=True)) == logs(together)


def test_a_class_of_callback_is_made_for_each_seed_and_a_signal_saves_them_all(tmp_path):
    made = []

    class Impatient(Callback):
        def on_start(self, run):
            made.append(self)

        def on_save(self, run):
            if (self, run.steps) == (made[0], ROUND):
                signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Interrupted, match="after 32 steps"):
        train(toy(), tmp_path, callbacks=[Impatient])
    assert len(set(made)) == 3
    assert [run.steps for run in popmarl.load(tmp_path, trust=True)] == [2 * ROUND] * 3


@pytest.mark.slow
def test_an_exception_stops_all_seeds_but_one_in_on_end_is_no_other_seeds_error(tmp_path):
    class Failing(Following):
        def on_save(self, run):
            if (run.config.seed, run.steps) == (5, 2 * ROUND):  # which has just been stopped
                raise LookupError

    with pytest.raises(LookupError):
        train(toy(), tmp_path, callbacks=[Failing()])
    assert [run.steps // ROUND for run in popmarl.load(tmp_path, trust=True)] == [2, 3, 3]

    class Ending(Following):
        def on_end(self, run, error):
            super().on_end(run, error)
            raise LookupError

    with pytest.raises(LookupError):
        train(toy(), tmp_path, resume=True, callbacks=[ending := Ending()])
    assert ending.ends == [(seed, 6 * ROUND, None) for seed in SEEDS]


@pytest.mark.parametrize("text", ["1..64", "[1..64]", "1 .. 64", range(1, 65)])
def test_a_range_of_seeds_has_both_of_its_ends(text):
    assert configure(env=Pick, seed=text).seed == tuple(range(1, 65))


@pytest.mark.parametrize("text", ["1-64", "1:64", "64..1", "1...64", "range(64)"])
def test_another_way_to_write_a_range_is_shown_ours(text):
    with pytest.raises(UserError, match=r"a range such as 1\.\.64"):
        configure(env=Pick, seed=text)
