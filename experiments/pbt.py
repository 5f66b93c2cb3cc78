"""Breakout from learning rates spread over four orders of magnitude, with PBT and without.

Prints each seed's mean over the population, and its best member, which is picked on other episodes.
"""

import numpy as np

import popmarl

RATES = np.geomspace(1e-5, 1e-1, 8)

for name, enabled in (("without PBT", False), ("with PBT", True)):
    config = popmarl.configure(
        "breakout",
        seed=[1, 2, 3],
        steps=1_000_000,
        population=len(RATES),
        learner={"learning_rate": RATES},
        pbt={"enabled": enabled},
        log={"progress": False},
    )
    means, bests = [], []
    for run in popmarl.train(config, f"runs/pbt/{name.replace(' ', '-')}", resume=True):
        picked = np.argmax([member["score"] for member in run.members()])
        scores = run.evaluate(seed=1, max_steps=10_000)["teams"]["player"]["members"]
        means.append(np.mean(scores))
        bests.append(scores[picked])
    for what, values in (("mean", means), ("best", bests)):
        print(f"{name}, {what}:", *(f"{value:.1f}" for value in values))
