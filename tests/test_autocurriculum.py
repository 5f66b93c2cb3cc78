"""The shipped policies, and the experiment that made them."""

import collections
import json
from pathlib import Path

import jax
import numpy as np
import pytest

import popmarl
from popmarl.arrays.trees import take
from tests.commands import experiment
from tests.league.rounds import pools

GAME, MOST = "hide_and_seek/quadrant", 24  # returns run from −24 to 24


def stats(phase, **env):
    return popmarl.evaluate(GAME, policy=f"pretrained:{phase}", env=env, seed=5)["stats"]


def test_each_shipped_pair_shows_its_phase():
    chase, fort, use, defence = map(stats, ("chase", "fort", "ramp_use", "ramp_defence"))
    assert max(chase["fort"], chase["ramp_use"], chase["ramp_defence"]) < 0.1
    assert fort["fort"] > 0.5 > 0.3 > fort["ramp_use"]
    assert use["ramp_use"] > 0.5 > 0.3 > use["ramp_defence"]
    assert defence["ramp_defence"] > 0.5 > 0.3 > defence["ramp_use"]
    shipped, sizes = Path(popmarl.__file__).parent / "pretrained", collections.Counter()
    for file in shipped.rglob("*.safetensors"):
        sizes[file.relative_to(shipped).parts[0]] += file.stat().st_size
    assert sizes.pop("physics") < 1.5e6
    assert max(sizes.pop("connect_four"), sizes.total()) < 2e6


@pytest.mark.slow
def test_without_its_tool_a_strategy_fails():
    fixed, removed = stats("fort", fixed_boxes=True), stats("ramp_use", ramps_removed=True)
    assert fixed["fort"] == removed["ramp_use"] == removed["ramp_defence"] == 0
    assert fixed["hidden"] < stats("fort")["hidden"] / 2
    assert 1 - removed["hidden"] < (1 - stats("ramp_use")["hidden"]) / 2


@pytest.mark.slow
def test_fixed_boxes_never_move_and_a_removed_ramp_is_out_of_view():
    options = {"fixed_boxes": True, "ramps_removed": True}
    popmarl.check_env(popmarl.make_env(GAME, **options), steps=48)
    for episode in popmarl.rollout(GAME, policy="pretrained", env=options, episodes=4):
        layout = episode.states.layout
        assert (layout.boxes == layout.boxes[0]).all()
        assert not layout.locks.any()
        assert not episode.observations["hiders"].view[..., [2, 10]].any()


def test_a_team_starts_from_the_shipped_policies():
    teams = {"hiders": {"init_from": "pretrained:fort"}}
    teams["seekers"] = {"init_from": "pretrained", "frozen": True}
    state = popmarl.Trainer(popmarl.configure("autocurriculum", teams=teams, devices=1)).init()
    names = ("pretrained:fort/hiders", "pretrained:ramp_defence/seekers")
    for archive, name in zip(pools(state.league), names, strict=True):
        shipped = popmarl.load_policy(name).params
        jax.tree.map(np.testing.assert_array_equal, take(archive.policies, 1), shipped)


@pytest.mark.slow
def test_the_phases_come_in_order_and_the_tools_cause_the_wins(tmp_path):
    experiment("autocurriculum", tmp_path)
    seeds = json.loads((tmp_path / "runs/autocurriculum/results.json").read_text()).values()

    def in_order(seed):
        passes = list(seed["passes"].values())
        fell = seed["end"]["ramp_use"] < seed["peak"]["ramp_use"] / 2
        return None not in passes and passes == sorted(passes) and fell

    def hidden(game):
        """The share of seeking steps, [seed]."""
        return (1 + np.array([seed["returns"][game] for seed in seeds]) / MOST) / 2

    assert sum(map(in_order, seeds)) >= 4
    for game in ("fort fort", "ramp_defence ramp_defence"):
        assert hidden(f"{game} fixed_boxes").mean() < hidden(game).mean() / 2
    seen, seen_without = (1 - hidden(f"ramp_use ramp_use{x}") for x in ("", " ramps_removed"))
    assert seen_without.mean() < seen.mean() / 2
    for better, worse in [
        ("fort chase", "chase chase"),
        ("fort fort", "fort ramp_use"),
        ("ramp_defence ramp_use", "ramp_use ramp_use"),
    ]:
        gain = hidden(better) - hidden(worse)
        assert gain.mean() > max(0.1, 5 * gain.std(ddof=1) / len(gain) ** 0.5)
