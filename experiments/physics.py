"""The phases of hide-and-seek in continuous physics, on five seeds.

    python experiments/physics.py

It trains in `runs/physics` whatever has no line in `results/physics.jsonl`, prints the manual's
tables, and draws `phases.png` there. The first seed also leaves its pairs of policies there.
`phases.gif` shows the shipped ones.
"""

import functools
from pathlib import Path

import jax
import jobs
import numpy as np
from phases import plot
from PIL import Image, ImageDraw
from strategies import TITLES, answers, print_phases, studied, working

import popmarl

OUT, GAME, SEEDS = Path("runs/physics"), "hide_and_seek/physics", range(2, 7)
PASSES = {"fort": 0.5, "ramp_use": 0.3, "ramp_defence": 0.5, "box_surfing": 0.15, "surf_defence": 0.5}


def train(seed):
    run = popmarl.train(popmarl.configure("physics", seed=seed), OUT / f"seed-{seed}", resume=True)
    found = studied(run, PASSES, OUT / "pretrained" if seed == SEEDS[0] else None)
    return found | {"answers": answers(run, found["snapshots"])}


def all_jobs():
    return {f"seed {seed}": functools.partial(train, seed) for seed in SEEDS}


if __name__ == "__main__":
    done = jobs.complete("physics", all_jobs())
    results = {seed: done[f"seed {seed}"] for seed in SEEDS}
    print_phases(list(results.values()), PASSES)
    print("Seconds:", [round(x["seconds"]) for x in results.values()])
    OUT.mkdir(parents=True, exist_ok=True)
    plot(results, OUT / "phases.png")
