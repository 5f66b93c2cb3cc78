"""A first hour with Breakout: a random player, a DQN, and a script that knows the rules.

Prints their scores, and draws the three side by side in `runs/first_steps/players.gif`.
"""

import jax
from PIL import Image, ImageDraw

import popmarl

GAME, OUT, STEPS_SHOWN = "maxatar/breakout", "runs/first_steps", 300


def score(policy, **options):
    """The mean return of whole episodes, on a seed that training never used."""
    result = popmarl.evaluate(GAME, policy=policy, seed=1234, greedy=True, **options)
    return result["teams"]["player"]["return_mean"]


def pictures(policy):
    """A player's games, one after another."""
    env = popmarl.make_env(GAME)
    for episode in popmarl.rollout(GAME, policy=policy, episodes=50, max_steps=STEPS_SHOWN):
        for time in range(len(episode.actions["player"]) + 1):
            yield env.render(jax.tree.map(lambda x, time=time: x[time], episode.states))


# 1. A random player. An episode holds every observation, action and reward.
(episode,) = popmarl.rollout(GAME, policy="random")
print("A random game:", episode.observations["player"].view.shape, episode.actions["player"].T)
print(f"random: {score('random'):.1f}")

# 2. DQN, from two seeds, since one run says little. Run again, this finds them finished.
runs = popmarl.train(popmarl.configure("breakout-dqn", seed=[1, 2], population=1), OUT, resume=True)

# 3. In training it explores. Here it always takes its best action.
for run in runs:
    print(f"DQN, seed {run.config.seed}: {score(run):.1f}")

# 4. The script reads the game's state, and foresees where the ball will land.
print(f"scripted, in at most 10,000 steps: {score('scripted', max_steps=10_000):.1f}")

# 5. All three.
players = {"random": "random", "DQN": runs[0], "scripted": "scripted"}
frames = []
for _, *panels in zip(range(STEPS_SHOWN), *map(pictures, players.values()), strict=False):
    height, width, _ = panels[0].shape
    frames.append(Image.new("RGB", (3 * width + 16, height), "white"))
    for place, (name, panel) in enumerate(zip(players, panels, strict=True)):
        left = place * (width + 8)
        frames[-1].paste(Image.fromarray(panel), (left, 0))
        ImageDraw.Draw(frames[-1]).text((left + width - 6, 12), name, anchor="rm", font_size=14)
frames[0].save(f"{OUT}/players.gif", save_all=True, append_images=frames[1:], duration=80, loop=0)
print(f"Watch them: {OUT}/players.gif")
