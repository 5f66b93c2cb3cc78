"""All six phases of hide-and-seek: five seeds in a league, and three in plain self-play.

    python experiments/six_phases.py

It trains in `runs/six-phases` whatever has no line in `results/six_phases.jsonl`, prints the
manual's tables, and draws `phases.png` there. The job `league-1` also leaves its six pairs of
policies there. `phases.gif` shows the shipped ones.
"""

import functools
import itertools
import shutil
from pathlib import Path

import jax
import jobs
import numpy as np
from phases import best_snapshots, curves_of, passing_step, plot
from PIL import Image, ImageDraw

import popmarl

OUT, GAME, EPISODES = Path("runs/six-phases"), "hide_and_seek/courtyard", 2048
METHODS = {"league": ({}, range(1, 6)), "latest": ({"matchmaking": "latest"}, range(1, 4))}
TITLES = {
    "chase": "Chase",
    "fort": "Forts",
    "ramp_use": "Ramps",
    "ramp_defence": "Ramp defence",
    "box_surfing": "Box surfing",
    "surf_defence": "Surf defence",
}
PASSES = {
    "fort": 0.5,
    "ramp_use": 0.3,
    "ramp_defence": 0.6,
    "box_surfing": 0.2,
    "surf_defence": 0.6,
}
TOOLS = {  # the team that has the new strategy, and the option that takes its tool away
    "fort": ("hiders", "fixed_boxes"),
    "ramp_use": ("seekers", "ramps_removed"),
    "ramp_defence": ("hiders", "no_ramp_locks"),
    "box_surfing": ("seekers", "no_riding"),
    "surf_defence": ("hiders", "no_crate_locks"),
}


def snapshots_of(run, steps, curves):
    """For each phase, where its statistic stands highest above those of the later phases."""
    fort, use, defence, surfing, surf_defence = curves.values()
    merits = (
        steps * (np.maximum.accumulate(fort) < 0.1),
        fort - use - defence,
        use,
        defence - use - surfing - surf_defence,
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


def train(method, seed):
    config = popmarl.configure("six-phases", seed=seed, league=METHODS[method][0])
    run = popmarl.train(config, OUT / f"{method}-{seed}", resume=True)
    steps, curves = curves_of(run, PASSES)
    snapshots = snapshots_of(run, steps, curves)
    if (method, seed) == ("league", 1):
        shutil.rmtree(OUT / "pretrained", ignore_errors=True)
        for (phase, name), team in itertools.product(snapshots.items(), ("hiders", "seekers")):
            run.policy(team, name).export(OUT / f"pretrained/{phase}/{team}.safetensors")
    return {
        "seconds": run.metrics()[-1]["seconds"],
        "passes": {name: passing_step(steps, curves[name], x) for name, x in PASSES.items()},
        "snapshots": snapshots,
        "answers": answers(run, snapshots) if method == "league" else None,
        "final_hiders": {phase: hidden(run, 0, name) for phase, name in snapshots.items()},
        "steps": steps.tolist(),
        "curves": {name: curve.round(3).tolist() for name, curve in curves.items()},
    }


def film(phase, env, episodes=2, height=300):
    """The frames of the shipped pair's first episodes in which the phase's strategy works."""
    frames, team = [], TOOLS.get(phase, ("seekers",))[0]
    played = popmarl.rollout(GAME, policy=f"pretrained:{phase}", episodes=32)
    ends = (env.statistics(jax.tree.map(lambda x: x[-1], x.states)) for x in played)
    works = (x.get(phase, 1) and (x["hidden"] > 0.5) == (team == "hiders") for x in ends)
    for episode in itertools.islice(itertools.compress(played, works), episodes):
        for time in episode.states.time:
            state = jax.tree.map(lambda x, time=time: x[time], episode.states)
            frames.append(Image.fromarray(env.render(state, height=height, legend=False)))
    return frames


def side_by_side():
    env, title, frames = popmarl.make_env(GAME), 30, []
    for panels in zip(*(film(phase, env) for phase in TITLES), strict=True):
        width, height = panels[0].width, panels[0].height + title
        frames.append(frame := Image.new("RGB", (3 * width, 2 * height), "white"))
        for place, (panel, words) in enumerate(zip(panels, TITLES.values(), strict=True)):
            left, top = place % 3 * width, place // 3 * height
            frame.paste(panel, (left, top + title))
            ImageDraw.Draw(frame).text(
                (left + 8, top + 6), f"{place + 1}. {words}", "black", font_size=24
            )
    # With one palette for all frames, each needs to hold only what has changed.
    palette = Image.fromarray(np.vstack(frames[::12])).quantize(96, Image.Quantize.FASTOCTREE)
    frames = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    durations = ([170] * env.timing.exact_steps + [1200]) * 2
    frames[0].save(
        OUT / "phases.gif", save_all=True, append_images=frames[1:], duration=durations, loop=0
    )


def spread(values):
    return f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.2f}".replace("-", "−")


def row(*cells):
    print(f"| {' | '.join(cells)} |")


def passes(runs, name):
    steps = (x["passes"][name] for x in runs)
    return [f"{x / 1e6:.1f}M" if x else "never" for x in steps]


def print_tables(results):
    league = list(results["league"].values())
    print("The steps until each statistic passes its value, by seed; its peak, and its end")
    for name, value in PASSES.items():
        curves, steps = np.array([x["curves"][name] for x in league]), passes(league, name)
        ends = (spread(curves.max(1)), spread(curves[:, -10:].mean(1)))
        row(f"`{name}`", str(value), *steps, *ends)

    print("The share hidden before and after each new strategy, and its team's gain")
    for phase, (team, ablation) in TOOLS.items():
        shares = np.array([x["answers"][phase] for x in league])  # [seed, ablated, new]
        gains = np.diff(shares)[..., 0] * (1 if team == "hiders" else -1)
        figures = map(spread, (*shares[:, 0].T, gains[:, 0]))
        row(f"`{phase}` {team}", *figures, f"`{ablation}`", spread(gains[:, 1]))

    print("The league and plain self-play, on the same seeds")
    methods = [[runs[seed] for seed in results["latest"]] for runs in results.values()]
    for name in PASSES:
        row(f"steps to `{name}`, by seed", *(", ".join(passes(x, name)) for x in methods))
    for name in ("ramp_use", "box_surfing"):
        row(
            f"the peak of `{name}`", *(spread([max(x["curves"][name]) for x in y]) for y in methods)
        )
    for phase in TITLES:
        shares = ([x["final_hiders"][phase] for x in runs] for runs in methods)
        row(f"the final hiders' `hidden` against `{phase}` seekers", *map(spread, shares))
    print("Seconds:", {name: [x["seconds"] for x in own.values()] for name, own in results.items()})


if __name__ == "__main__":
    runs = [(method, seed) for method, (_, seeds) in METHODS.items() for seed in seeds]
    done = jobs.complete(
        "six_phases", {f"{m}-{s}": functools.partial(train, m, s) for m, s in runs}
    )
    results = {
        m: {seed: done[f"{m}-{seed}"] for seed in seeds} for m, (_, seeds) in METHODS.items()
    }
    print_tables(results)
    OUT.mkdir(parents=True, exist_ok=True)
    plot(results["league"], OUT / "phases.png")
    side_by_side()
