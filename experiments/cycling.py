"""Rock-paper-scissors: plain self-play circles, while a league's mixture settles.

Draws `runs/cycling/cycling.png`.
"""

import matplotlib.pyplot as plt
import numpy as np

import popmarl

OUT, SNAPSHOTS, ROUND = "runs/cycling", 240, 1024
CORNERS = {"rock": (0, 0), "paper": (1, 0), "scissors": (0.5, 0.75**0.5)}


def strategies(matchmaking):
    """The first team's probabilities at each snapshot. The archive has room for them all."""
    config = popmarl.configure(
        env="games/rock_paper_scissors",
        seed=1,
        population=1,
        steps=2 * ROUND * SNAPSHOTS,
        learner={"entropy_weight": 0.02, "entropy_schedule": "constant"},
        league={"matchmaking": matchmaking, "groups": 64, "panel_every": 0},
        **{"league.snapshots": SNAPSHOTS + 1, "league.snapshot_every": 2 * ROUND},
    )
    run = popmarl.train(config, f"{OUT}/{matchmaking}", resume=True)
    return np.array(run.league()["player_strategies"]["first"][1:])


latest, league = strategies("latest"), strategies("uniform")
mixture = league.cumsum(0) / np.arange(1, len(league) + 1)[:, None]

figure, panels = plt.subplots(1, 2, figsize=(9, 3.9), layout="constrained")
paths = {"latest: the newest policy": latest, "uniform: the mixture of the archive": mixture}
for panel, (title, path) in zip(panels, paths.items(), strict=True):
    points, steps = path @ list(CORNERS.values()), 2 * ROUND * np.arange(len(path)) / 1000
    panel.fill(*zip(*CORNERS.values(), strict=True), facecolor="0.96", edgecolor="0.6")
    for name, (x, y) in CORNERS.items():
        panel.text(x, y + (0.03 if y else -0.06), name, ha="center")
    panel.plot(*points.T, color="0.7", linewidth=0.6)
    dots = panel.scatter(*points.T, c=steps, s=9, zorder=2)
    panel.plot(0.5, 0.75**0.5 / 3, "+", color="crimson", markersize=10, label="equilibrium")
    panel.set(title=title, aspect="equal", ylim=(-0.08, 0.97))
    panel.axis("off")
    print(f"{title} ends {abs(path[-50:] - 1 / 3).max():.3f} from the equilibrium")
panels[1].legend(frameon=False)
figure.colorbar(dots, ax=panels, label="thousands of steps", shrink=0.8)
figure.savefig(f"{OUT}/cycling.png", dpi=100)
