"""Reading the phases of hide-and-seek from a run."""

import json

import matplotlib.pyplot as plt
import numpy as np

COLOURS = {
    "fort": "#0072b2",
    "ramp_use": "#d55e00",
    "ramp_defence": "#009e73",
    "box_surfing": "#cc79a7",
    "surf_defence": "#3b3b3b",
}


def curves_of(run, names):
    """The steps of the log points, and at each the statistics' means over all members."""
    rows = run.metrics()
    steps = np.unique([row["steps"] for row in rows])
    values = {name: np.array([row[name] for row in rows], float) for name in names}
    return steps, {name: np.nanmean(x.reshape(len(steps), -1), 1) for name, x in values.items()}


def passing_step(steps, curve, value):
    """Where it has first been above the value for three log points in a row."""
    passed = (i for i in range(2, len(steps)) if min(curve[i - 2 : i + 1]) > value)
    return next((int(steps[i]) for i in passed), None)


def best_snapshots(run, steps, merits):
    """For each curve of `merits`, the snapshot where it is highest. Both teams have one of it."""
    events = map(json.loads, (run.path / "league.jsonl").read_text().splitlines())
    taken = (x for x in events if x["event"] == "snapshot" and x["team"] == "hiders")
    kept = list({event["slot"]: event for event in taken}.values())
    times = [event["steps"] for event in kept]
    chosen = {name: kept[np.interp(times, steps, x).argmax()] for name, x in merits.items()}
    return {name: f"{x['member']}@{x['steps']}" for name, x in chosen.items()}


def plot(results, path):
    """A row for each seed, with a dot where a statistic passes its value."""
    figure, rows = plt.subplots(
        len(results), figsize=(8, 1.5 * len(results)), sharex=True, layout="constrained"
    )
    for axes, (seed, result) in zip(rows, results.items(), strict=True):
        millions = np.array(result["steps"]) / 1e6
        for name, curve in result["curves"].items():
            axes.plot(millions, curve, color=COLOURS[name], label=name)
            if step := result["passes"][name]:
                axes.plot(step / 1e6, np.interp(step / 1e6, millions, curve), "o", c=COLOURS[name])
        axes.set(xlim=(0, millions[-1]), ylim=(0, 1), yticks=(0, 0.5, 1), ylabel=f"seed {seed}")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False
    )
    figure.supylabel("share of episodes", size="medium")
    axes.set_xlabel("millions of steps of each team")
    figure.savefig(path, dpi=110)
