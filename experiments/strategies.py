"""Measuring the six strategies of hide-and-seek, on the grid or in physics."""

import itertools
import shutil

import jax
import numpy as np
from phases import best_snapshots, curves_of, passing_step
from PIL import Image, ImageDraw

import popmarl

EPISODES = 2048
TITLES = {
    "chase": "Chase",
    "fort": "Forts",
    "ramp_use": "Ramps",
    "ramp_defence": "Ramp defence",
    "box_surfing": "Box surfing",
    "surf_defence": "Surf defence",
}
TOOLS = {  # the team that has the new strategy, and the option that takes its tool away
    "fort": ("hiders", "fixed_boxes"),
    "ramp_use": ("seekers", "ramps_removed"),
    "ramp_defence": ("hiders", "no_ramp_locks"),
    "box_surfing": ("seekers", "no_riding"),
    "surf_defence": ("hiders", "no_crate_locks"),
}


def snapshots_of(run, steps, curves):
    """For each phase, where its statistic stands highest above those of the later phases.

    The ramp's defence must come after the ramp's use, and before the surfing that answers it.
    """
    fort, use, defence, surfing, surf_defence = curves.values()
    between_waves = (steps > steps[use.argmax()]) & (steps < steps[surfing.argmax()])
    merits = (
        steps * (np.maximum.accumulate(fort) < 0.1),
        fort - use - defence,
        use,
        defence - use - surfing - surf_defence - 2 * ~between_waves,
        surfing,
        surf_defence,
    )
    return best_snapshots(run, steps, dict(zip(TITLES, merits, strict=True)))


def hidden(run, hiders, seekers, ablation=None):
    """The share of seeking steps for which one snapshot hides from another."""
    players = {"policy": run.policy("hiders", hiders), "against": run.policy("seekers", seekers)}
    env = {ablation: True} if ablation else {}
    return round(
        run.evaluate(**players, env=env, episodes=EPISODES, seed=1234)["stats"]["hidden"], 4
    )


def answers(run, snapshots):
    """By phase: the pair before it, and then with one team replaced. With the tool, and without."""
    found = {}
    for before, phase in itertools.pairwise(snapshots):
        old, new, (team, ablation) = snapshots[before], snapshots[phase], TOOLS[phase]
        pairs = [(old, old), (new, old) if team == "hiders" else (old, new)]
        found[phase] = [[hidden(run, *pair, x) for pair in pairs] for x in (None, ablation)]
    return found


def studied(run, thresholds, exported=None):
    """The curves, and a pair of snapshots for each phase, which go into the folder `exported`."""
    steps, curves = curves_of(run, thresholds)
    snapshots = snapshots_of(run, steps, curves)
    if exported:
        shutil.rmtree(exported, ignore_errors=True)
        for (phase, name), team in itertools.product(snapshots.items(), ("hiders", "seekers")):
            run.policy(team, name).export(exported / f"{phase}/{team}.safetensors")
    return {
        "seconds": run.metrics()[-1]["seconds"],
        "passes": {name: passing_step(steps, curves[name], x) for name, x in thresholds.items()},
        "snapshots": snapshots,
        "steps": steps.tolist(),
        "curves": {name: curve.round(3).tolist() for name, curve in curves.items()},
    }


def working(game, phase):
    """The shipped pair's episodes in which the phase's strategy works."""
    env, team = popmarl.make_env(game), TOOLS.get(phase, ("seekers",))[0]
    played = popmarl.rollout(game, policy=f"pretrained:{phase}", episodes=32)
    ends = (env.statistics(jax.tree.map(lambda x: x[-1], x.states)) for x in played)
    works = (x.get(phase, 1) and (x["hidden"] > 0.5) == (team == "hiders") for x in ends)
    return itertools.compress(played, works)


def sheet(panels, title=30):
    """A picture of each phase, under its name."""
    width, height = panels[0].width, panels[0].height + title
    frame = Image.new("RGB", (3 * width, 2 * height), "white")
    for place, (panel, words) in enumerate(zip(panels, TITLES.values(), strict=True)):
        left, top = place % 3 * width, place // 3 * height
        frame.paste(panel, (left, top + title))
        ImageDraw.Draw(frame).text(
            (left + 8, top + 6), f"{place + 1}. {words}", "black", font_size=24
        )
    return frame


def save_gif(frames, milliseconds, path):
    """With one palette for all frames, each needs to hold only what has changed."""
    palette = Image.fromarray(np.vstack(frames[::12])).quantize(96, Image.Quantize.FASTOCTREE)
    first, *rest = (x.quantize(palette=palette, dither=Image.Dither.NONE) for x in frames)
    first.save(path, save_all=True, append_images=rest, duration=milliseconds, loop=0)


def spread(values):
    return f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.2f}".replace("-", "−")


def row(*cells):
    print(f"| {' | '.join(cells)} |")


def passes(runs, name):
    steps = (x["passes"][name] for x in runs)
    return [f"{x / 1e6:.1f}M" if x else "never" for x in steps]


def print_phases(league, thresholds):
    print("The steps until each statistic passes its value, by seed; its peak, and its end")
    for name, value in thresholds.items():
        curves, steps = np.array([x["curves"][name] for x in league]), passes(league, name)
        ends = (spread(curves.max(1)), spread(curves[:, -10:].mean(1)))
        row(f"`{name}`", str(value), *steps, *ends)

    print("The share hidden before and after each new strategy, and its team's gain")
    for phase, (team, ablation) in TOOLS.items():
        shares = np.array([x["answers"][phase] for x in league])  # [seed, ablated, new]
        gains = np.diff(shares)[..., 0] * (1 if team == "hiders" else -1)
        figures = map(spread, (*shares[:, 0].T, gains[:, 0]))
        row(f"`{phase}` {team}", *figures, f"`{ablation}`", spread(gains[:, 1]))
