"""What a round costs on an H100, counted from its compiled program. No card is needed."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import popmarl
from popmarl.config.sources import presets
from popmarl.league.matchmaking import Nash

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
COLUMNS = ("kernels", "host_waits", "megabytes", "estimated_ms")
HLO = """
%add (a: f32[1000], b: f32[1000]) -> f32[1000] {
  %a = f32[1000]{0} parameter(0)
  %b = f32[1000]{0} parameter(1)
  ROOT %sum = f32[1000]{0} add(%a, %b)
}
%body (x: f32[1000]) -> f32[1000] {
  %x = f32[1000]{0} parameter(0)
  ROOT %twice = f32[1000]{0} fusion(%x, %x), kind=kLoop, calls=%add
}
ENTRY %main (y: f32[1000]) -> f32[1000] {
  %y = f32[1000]{0} parameter(0)
  %fixed = f32[1000]{0} while(%y), body=%body, backend_config={"known_trip_count":{"n":"99"}}
  ROOT %open = f32[1000]{0} while(%fixed), body=%body
}
"""

needs_compiler = pytest.mark.skipif(
    not runpy.run_path(str(BENCHMARKS / "h100.py"))["is_installed"](),
    reason="`python benchmarks/h100.py` installs NVIDIA's compiler",
)


def count(*words):
    command = [sys.executable, BENCHMARKS / "gpu.py", *words]
    text = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    figures = re.search(r"^in all(.*)", text, re.MULTILINE)[1].replace(",", "").split()
    gigabytes = float(re.search(r"Memory: (\S+) GB", text)[1])
    found = dict(zip(COLUMNS, map(float, figures), strict=True)) | {"gigabytes": gigabytes}
    print(*words, found)
    return found


def test_loops_are_multiplied_out_and_an_open_one_is_a_host_wait():
    cost = runpy.run_path(str(BENCHMARKS / "hlo_cost.py"))
    computations, entry = cost["parse"](HLO)
    found = cost["summary"](cost["launches"](entry, computations, "league"))
    assert found == {"kernels": 100, "host_waits": 1, "megabytes": 1.2, "estimated_ms": 0.12}


def test_a_ring_of_four_cards_sends_three_quarters_of_an_array_in_each_pass():
    cost = runpy.run_path(str(BENCHMARKS / "hlo_cost.py"))
    exchange = "all-reduce-start(%x), replica_groups={{0,1,2,3},{4,5,6,7}}, to_apply=%add"
    computations, entry = cost["parse"](
        HLO.replace("fusion(%x, %x), kind=kLoop, calls=%add", exchange)
    )
    found = cost["exchanges"](cost["launches"](entry, computations, "league"))
    assert found == {"all-reduce": (100, 100 * 2 * 3000)}


@pytest.mark.promise
@needs_compiler
def test_the_main_jobs_counts_hold():
    found = count("hide-and-seek")
    assert 1_000 < found["kernels"] <= 3_200
    assert found["host_waits"] <= 4
    assert found["megabytes"] <= 2_800


@needs_compiler
@pytest.mark.slow
def test_32_seeds_share_their_kernels_and_their_one_wait():
    """One seed takes fewer still, since it merges kernels at a price in bytes."""
    many = count("hide-and-seek", "seed=1..32")
    assert many["kernels"] <= 4_000
    assert many["host_waits"] == 1


@needs_compiler
@pytest.mark.slow
def test_a_member_on_four_gpus_needs_about_a_quarter_of_the_memory_on_each():
    one = count("rooms-large", "population=1")
    split = count("rooms-large", "population=2", "devices_per_member=4", "--gpus=8")
    assert split["gigabytes"] < 0.35 * one["gigabytes"]


@needs_compiler
@pytest.mark.slow
def test_a_curriculum_adds_no_wait_and_under_a_tenth_to_a_round():
    usual = count("rooms-phases")
    for name in ("learnability", "plr"):
        found = count("rooms-phases", f"curriculum={name}")
        assert found["host_waits"] == usual["host_waits"]
        assert found["estimated_ms"] <= 1.1 * usual["estimated_ms"]


@needs_compiler
@pytest.mark.slow
def test_a_large_populations_bytes_hold():
    assert count("hide-and-seek", "population=128")["megabytes"] <= 110_000


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("preset", presets())
def test_every_preset_compiles_fits_and_seldom_waits(preset):
    found = count(preset)
    assert found["gigabytes"] <= 24
    solves = isinstance(popmarl.configure(preset).league.matchmaking.built, Nash)  # in open loops
    assert found["host_waits"] <= (300 if preset == "connect-four-search" else 5 if solves else 4)


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("preset", presets())
def test_every_preset_compiles_for_eight_gpus_that_repeat_their_results(preset, tmp_path):
    count(preset, "population=8", "deterministic=true", "--gpus=8", f"--hlo={tmp_path}/round")
    exchanges = (
        r" (all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)(?:-start)?\("
    )
    assert set(re.findall(exchanges, (tmp_path / "round").read_text("utf-8"))) == {"all-gather"}
