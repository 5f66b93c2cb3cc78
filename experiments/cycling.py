"""Rock-paper-scissors: plain self-play circles, while a league's mixture settles.

Draws `runs/cycling/cycling.png`.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import linprog

import popmarl

OUT, SNAPSHOTS, EVERY = "runs/cycling", 150, 4096
CORNERS = {"rock": (0, 0), "paper": (1, 0), "scissors": (0.5, 0.75**0.5)}

base = popmarl.configure(
    env="games/rock_paper_scissors",
    seed=1,
    population=1,
    learner={"name": "ppo", "entropy_weight": 0.05, "entropy_schedule": "constant"},
    league={"groups": 64, "panel_every": 0, "evaluation_games": 1024},
    log={"progress": False},
)

# An untrained policy is the equilibrium already. So start from one that has begun to answer rock.
rock = {"second": {"init_from": "scripted", "frozen": True}}
start = popmarl.train(
    popmarl.configure(base, teams=rock, steps=10_000), f"{OUT}/start", resume=True
)


def strategies(matchmaking):
    """The probabilities of each snapshot. The archive has room for them all."""
    league = {"matchmaking": matchmaking, "symmetric": True}
    league |= {"snapshots": SNAPSHOTS + 1, "snapshot_every": EVERY}
    teams = {"first": {"init_from": start}}
    config = popmarl.configure(base, league=league, teams=teams, steps=SNAPSHOTS * EVERY)
    run = popmarl.train(config, f"{OUT}/{matchmaking}", resume=True)
    return np.array(run.league()["player_strategies"]["first"][1:])


def mixture(archive):
    """What the equilibrium of the game between these snapshots plays. None of them beats it."""
    table, count = archive @ base.env.built.payoffs @ archive.T, len(archive)
    return linprog(np.zeros(count), table, np.zeros(count), [np.ones(count)], [1]).x @ archive


latest, archive = strategies("latest"), strategies("nash")
league = np.array([mixture(archive[: count + 1]) for count in range(len(archive))])

figure, panels = plt.subplots(1, 2, figsize=(9, 3.9), layout="constrained")
paths = {"latest: the newest policy": latest, "nash: the league's mixture": league}
for panel, (title, path) in zip(panels, paths.items(), strict=True):
    points, steps = path @ list(CORNERS.values()), EVERY * np.arange(len(path)) / 1000
    panel.fill(*zip(*CORNERS.values(), strict=True), facecolor="0.96", edgecolor="0.6")
    for name, (x, y) in CORNERS.items():
        panel.text(x, y + (0.03 if y else -0.06), name, ha="center")
    panel.plot(*points.T, color="0.7", linewidth=0.6)
    dots = panel.scatter(*points.T, c=steps, s=9, zorder=2)
    panel.plot(
        0.5, 0.75**0.5 / 3, "+", color="crimson", markersize=14, zorder=3, label="equilibrium"
    )
    panel.set(title=title, aspect="equal", ylim=(-0.08, 0.97))
    panel.axis("off")
    print(f"{title} ends {abs(path[-50:] - 1 / 3).max():.3f} from the equilibrium")
panels[1].legend(frameon=False)
figure.colorbar(dots, ax=panels, label="thousands of steps", shrink=0.8)
figure.savefig(f"{OUT}/cycling.png", dpi=100)
