"""How near each method comes to an equilibrium in poker, as OpenSpiel judges it.

    python experiments/poker.py

It trains whatever has no line in `results/poker.jsonl`, prints the manual's table, and draws
`runs/poker/leduc.png`. It needs `open_spiel`, which the extra `test` installs.
"""

import functools
from pathlib import Path

import jobs
import matplotlib.pyplot as plt
import numpy as np
import pyspiel

import popmarl

OUT, SEEDS = Path("runs/poker"), (1, 2, 3)
SELF_PLAY = {"matchmaking": "latest", "groups": 1}
NASH = {"matchmaking": "nash", "groups": 8, "snapshot_every": 300_000, "evaluation_games": 2048}
LEDUC = {"env": "games/leduc_poker", "population": 1, "steps": 20_000_000}
CASES = {  # OpenSpiel's game, a preset, and more settings
    "Leduc, `leduc-poker`": ("leduc_poker", "leduc-poker", {}),
    "Leduc, MMD": ("leduc_poker", "leduc-poker", {"steps": LEDUC["steps"]}),
    "Leduc, PPO with `latest`": ("leduc_poker", None, LEDUC | {"league": SELF_PLAY}),
    "Leduc, PPO with the default matchmaker": ("leduc_poker", None, LEDUC),
    "Leduc, PPO with `nash`": ("leduc_poker", None, LEDUC | {"league": NASH}),
    "Kuhn, MMD": (
        "kuhn_poker",
        "kuhn-poker",
        {"learner": "mmd", "population": 1, "league": SELF_PLAY},
    ),
    "Kuhn, `kuhn-poker env.players=3`": ("kuhn_poker(players=3)", "kuhn-poker", {"env.players": 3}),
}
PLOTTED = dict(zip(list(CASES)[1:5], ("#0072b2", "#d55e00", "#e69f00", "#009e73"), strict=True))


def nash_conv(game, strategies):
    """Of one strategy for each team, each by information state."""
    table = {state: list(enumerate(row)) for own in strategies for state, row in own.items()}
    legal = pyspiel.GetUniformPolicy(game).policy_table()
    table = {state: [table[state][action] for action, _ in legal[state]] for state in legal}
    return round(pyspiel.nash_conv(game, table), 5)


def train(case, seed):
    name, preset, settings = CASES[case]
    folder = OUT / f"case-{list(CASES).index(case)}-seed-{seed}"
    run = popmarl.train(popmarl.configure(preset, **settings, seed=seed), folder, resume=True)
    game, rated = pyspiel.load_game(name), run.league()
    by_name = [
        {player.partition("/")[2]: x for player, x in zip(players, own, strict=True)}
        for players, own in zip(
            rated["players"].values(), rated["player_strategies"].values(), strict=True
        )
    ]
    shared = [x for x in by_name[0] if all(x in team for team in by_name)]
    judged = {x: nash_conv(game, [team[x] for team in by_name]) for x in shared}
    return {
        "steps": run.steps,
        "seconds": run.metrics()[-1]["seconds"],
        "mixture": nash_conv(game, rated["strategies"].values()),
        "last": judged["0"],
        "snapshots": sorted((int(x.partition("@")[2]), y) for x, y in judged.items() if "@" in x),
    }


def plot(results):
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    for place, (case, colour) in enumerate(PLOTTED.items()):
        for result in results[case]:
            steps, values = np.transpose([*result["snapshots"], (result["steps"], result["last"])])
            (line,) = axes.plot(steps / 1e6, values, color=colour, linewidth=1, alpha=0.8)
            axes.plot(20.8 + 0.5 * place, result["mixture"], "o", color=colour, markersize=4)
        line.set_label(case.removeprefix("Leduc, ").replace("`", ""))
    axes.axvline(20.3, color="0.8", linewidth=1)
    axes.text(
        21.55, 0.97, "best\nmixture", ha="center", va="top", transform=axes.get_xaxis_transform()
    )
    axes.set(yscale="log", xlim=(0, 22.8), xticks=range(0, 21, 5), ylabel="NashConv of the policy")
    axes.set_xlabel("millions of steps of each team")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower left")
    figure.savefig(OUT / "leduc.png", dpi=110)


if __name__ == "__main__":
    wanted = {
        f"{x}, seed {seed}": functools.partial(train, x, seed) for x in CASES for seed in SEEDS
    }
    done = jobs.complete("poker", wanted)
    results = {case: [done[f"{case}, seed {seed}"] for seed in SEEDS] for case in CASES}
    for case, runs in results.items():
        figures = np.array([[x["last"], x["mixture"]] for x in runs]).T
        cells = [f"{x.mean():.3f} ± {x.std(ddof=1):.3f}" for x in figures]
        seconds = np.mean([x["seconds"] for x in runs])
        print(f"| {case} | {runs[0]['steps'] / 1e6:.0f}M | {seconds:.0f} | {' | '.join(cells)} |")
    OUT.mkdir(parents=True, exist_ok=True)
    plot(results)
