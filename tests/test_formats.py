"""Files that an earlier release stored. They must open, whole, in every later one."""

import dataclasses
import hashlib
import json
import shutil
import tomllib
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
import scipy.special

import popmarl
from popmarl.config.schema import as_toml, to_table
from popmarl.league.matchmaking import Pfsp
from popmarl.networks.torsos import Conv, Entity
from popmarl.policies.policy import Policy
from popmarl.runner.resume_settings import config_for_resume
from popmarl.storage import folder, migrations, policy_file
from popmarl.storage.stored_settings import open_config
from tests.toys import Ticker

SAMPLES = Path(__file__).parent / "formats"


@pytest.mark.promise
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


def test_a_stored_mixture_acts_as_its_weights_say():
    path = SAMPLES / "3/mixture.safetensors"
    mixture, arrays = popmarl.load_policy(path), safetensors.numpy.load_file(path)

    def layer(name, x):
        kernel, bias = (
            arrays[f"policy.policies.actor.params.{name}.{y}"] for y in ("kernel", "bias")
        )
        return x @ kernel + bias[:, None]

    views = 30 * np.random.default_rng(0).normal(size=(50, *mixture.team.view.shape))
    each = scipy.special.softmax(layer("head", np.maximum(layer("Dense_0", views), 0)), -1)
    assert abs(each[0] - each[1]).max() > 0.01
    expected = np.tensordot(arrays["policy.weights"], each, 1)
    np.testing.assert_allclose(mixture.probabilities(views), expected, atol=1e-5)


def test_the_defaults_that_no_file_stores_are_those_of_format_3():
    """A view in parts and QMIX's mixer take these torsos. A change needs a migration."""
    conv, entity = Conv(), Entity()
    assert (conv.channels, conv.kernel, conv.padding, conv.residual_blocks) == ((16,), 3, False, 0)
    assert (entity.embedding, entity.attention, entity.heads) == (32, True, 2)
    counts = {"boxes": (2, 4), "ramps": (0, 2), "hiders": (1, 3), "seekers": (1, 3)}
    assert popmarl.make_env("hide_and_seek/rooms").counts == counts


def test_an_export_names_the_rules_that_its_run_trained_under(tmp_path):
    path = shutil.copytree(SAMPLES / "2/run", tmp_path / "run")
    folder.Folder(path).amend({"env_version": 0})
    with pytest.warns(UserWarning, match="under version 0"):
        file = popmarl.load(path).policy("hiders", 0).export(tmp_path / "a.safetensors")
    assert policy_file.read_about(file)[1]["env_version"] == 0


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


@dataclasses.dataclass(frozen=True)
class Pictures(Ticker):
    teams = (popmarl.Team("player", 1, popmarl.Box((2,), 0, 255, "uint8"), popmarl.Discrete(2)),)


def as_format_1(path, config, **changes):
    """A folder with these settings, as the first release wrote them."""
    table = to_table(config)
    table["env"] |= changes
    del table["tuning"], table["learner"]["optimizer"]["epsilon_in_root"]
    (path / "config.toml").write_text(as_toml(table), "utf-8")
    record = {"format": 1, "env_version": getattr(config.env.built, "version", None)}
    (path / "run.json").write_text(json.dumps(record))
    return folder.Folder(path)


def test_an_older_run_keeps_its_unscaled_pictures_and_its_epsilon(tmp_path):
    stored = as_format_1(tmp_path, popmarl.configure(env=Pictures, learner="actor_critic"))
    learner = open_config(stored, False, {"env": Pictures}).learner.built
    assert (learner.network.view_scale, learner.optimizer.epsilon_in_root) == (1, False)
    assert migrations.run_settings(stored.settings(), 1) == stored.settings()


def test_the_command_that_began_an_older_run_of_a_users_game_continues_it(tmp_path):
    config = popmarl.configure(env=Pictures)
    assert (
        config_for_resume(as_format_1(tmp_path, config), config).learner.built.network.view_scale
        == 1
    )


@pytest.mark.parametrize(
    ("env", "idle"),
    [
        ({"name": "gymnax/CartPole-v1"}, {"masscart": 5.0}),
        ({"name": "rooms", "map": "\n".join(["......."] * 7)}, {"size": 9, "rooms": [2, 3]}),
    ],
)
def test_an_older_run_opens_without_the_options_that_it_ignored(env, idle, tmp_path):
    config = popmarl.configure(env=env, learner={"optimizer": "adam"})
    assert open_config(as_format_1(tmp_path, config, **idle), False, {}).env == config.env


def test_an_older_policy_still_sees_its_pictures_unscaled(tmp_path):
    head = {"kernel": np.diag(np.float32([1, 0])), "bias": np.float32([0, 2])}
    params = {"params": {"head": head}}
    about = {
        "env": {"name": "a:b"},
        "learner": {"name": "sac", "network": {"kind": "mlp", "hidden": []}},
    }
    new = Policy(Pictures.teams[0], None, params, about).export(tmp_path / "new.safetensors")

    arrays = safetensors.numpy.load_file(new)
    with safetensors.safe_open(new, "numpy") as file:
        text = file.metadata()["popmarl"].partition("\n")[2].replace("format = 3", "format = 1")
    checksum = hashlib.sha256(head["bias"].tobytes() + head["kernel"].tobytes()).hexdigest()
    old = tmp_path / "old.safetensors"
    safetensors.numpy.save_file(arrays, old, {"popmarl": f'sha256 = "{checksum}"\n{text}'})

    white, key = np.uint8([255, 0]), jax.random.key(0)
    assert [popmarl.load_policy(x).act(white, key, greedy=True)[0] for x in (old, new)] == [0, 1]


def test_a_command_that_leaves_the_matchmaker_open_continues_its_older_run(tmp_path):
    path = shutil.copytree(SAMPLES / "1/run", tmp_path / "run")
    settings = tomllib.loads((path / "config.toml").read_text())
    del settings["league"]["matchmaking"]
    run = popmarl.train(popmarl.configure(**settings), path, resume=True)
    assert run.config.league.matchmaking.built == Pfsp("hard", live_share=0, power=2)
    settings["league"]["matchmaking"] = {"power": 16}
    with pytest.raises(popmarl.UserError, match=r"power = 2\.0, not 16"):
        popmarl.train(popmarl.configure(**settings), path, resume=True)


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("1/one_team", [1.2878938, 0.390027]),
        pytest.param(
            "1/mixed", [0.48391926, 0.6188173, 0.90024096, 1.8125827], marks=pytest.mark.promise
        ),
        pytest.param("2/partners", [0.014092088, 0.009327452], marks=pytest.mark.promise),
    ],
)
def test_other_kinds_of_run_go_on_as_they_did_when_they_were_stored(sample, expected, tmp_path):
    run = popmarl.load(shutil.copytree(SAMPLES / sample, tmp_path / "run"))
    assert len(run.members()) == len(expected)
    found = [row["value_loss"] for row in run.resume(steps=64).metrics() if row["steps"] == 40]
    assert found == pytest.approx(expected, rel=0.01)
    assert popmarl.report(popmarl.load(run.path), out=tmp_path / "a.html").exists()


def test_a_command_that_leaves_the_archive_open_continues_an_older_run_of_one_agent(tmp_path):
    path = shutil.copytree(SAMPLES / "1/one_team", tmp_path / "run")
    settings = tomllib.loads((path / "config.toml").read_text())
    del settings["league"]
    assert config_for_resume(folder.Folder(path), popmarl.configure(**settings)).steps == 32
