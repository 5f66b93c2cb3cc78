"""Files that an earlier release stored. They must open, whole, in every later one."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

import popmarl
from popmarl.runs import folder, policy_file

SAMPLES = Path(__file__).parent / "formats"


@pytest.mark.parametrize("version", range(1, folder.FORMAT + 1))
def test_a_stored_run_opens_reports_and_resumes(version, tmp_path):
    run = popmarl.load(shutil.copytree(SAMPLES / f"{version}/run", tmp_path / "run"))
    assert json.loads((run.path / "run.json").read_text())["format"] == version
    exported, before = popmarl.load_policy(SAMPLES / f"{version}/policy.safetensors"), run.metrics()
    jax.tree.map(np.testing.assert_array_equal, run.policy("hiders", 1).params, exported.params)
    assert run.policy("seekers", "1@24").team.name == "seekers"
    assert "PBT lineage" in popmarl.report(run, out=tmp_path / "a.html").read_text("utf-8")

    stored_steps, longer = run.steps, run.resume(steps=64)
    assert (stored_steps, longer.steps, longer.metrics()[: len(before)]) == (32, 64, before)
    assert all(row["episode_length"] == 4 for row in longer.metrics())
    # With the optimiser's state and the replay restored, it goes on as it did when it was stored.
    expected = json.loads((SAMPLES / f"{version}/continued.json").read_text())
    found = [row.get("value_loss") or row["q_loss"] for row in longer.metrics()[len(before) :][:4]]
    assert found == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("version", range(1, policy_file.FORMAT + 1))
def test_a_stored_policy_acts_as_its_weights_say(version):
    path = SAMPLES / f"{version}/policy.safetensors"
    policy, arrays = popmarl.load_policy(path), safetensors.numpy.load_file(path)

    def layer(name, x):
        return (
            x @ arrays[f"policy.actor.params.{name}.kernel"]
            + arrays[f"policy.actor.params.{name}.bias"]
        )

    views = np.random.default_rng(0).normal(size=(50, *policy.team.view.shape))
    expected = layer("head", np.maximum(layer("Dense_0", views), 0)).argmax(-1)
    assert len(set(expected)) > 2
    assert np.array_equal(policy.act(views, jax.random.key(0), greedy=True)[0], expected)


def test_a_command_that_now_leaves_the_precision_open_still_continues_its_older_run(tmp_path):
    path = shutil.copytree(SAMPLES / "1/run", tmp_path / "run")
    config = popmarl.configure(path / "config.toml", learner={"network.dtype": "auto"})
    assert popmarl.train(config, path, resume=True).config.learner.built.network.dtype == "float32"


def test_an_older_run_takes_the_new_format_once_its_settings_are_written_anew(tmp_path):
    path = shutil.copytree(SAMPLES / "1/run", tmp_path / "run")
    run = popmarl.train(popmarl.configure(path / "config.toml"), path, resume=True)
    assert json.loads((path / "run.json").read_text())["format"] == 1
    run.resume(tuning="gpu")
    assert json.loads((path / "run.json").read_text())["format"] == folder.FORMAT
    assert popmarl.load(path).config.tuning == "gpu"
