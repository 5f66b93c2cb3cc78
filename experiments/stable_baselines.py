"""Stable-Baselines3's PPO learns MaxAtar's Breakout, through `popmarl.to_gymnasium`.

    python3 -m venv runs/sb3 && runs/sb3/bin/pip install ".[gymnasium]" stable-baselines3
    runs/sb3/bin/python experiments/stable_baselines.py

It prints the score before and after training.
"""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import popmarl

STEPS, SEED, EPISODES = 100_000, 1, 100
GAME = popmarl.make_env("maxatar/breakout")


def games(seed):
    return make_vec_env(lambda: popmarl.to_gymnasium(GAME), n_envs=4, seed=seed)


def score(model, held_out):
    return evaluate_policy(model, held_out, EPISODES, deterministic=False)[0]


if __name__ == "__main__":
    options = {"n_steps": 128, "batch_size": 128, "n_epochs": 4, "learning_rate": 2e-3}
    model, held_out = PPO("MlpPolicy", games(SEED), seed=SEED, **options), games(100 * SEED)
    print(f"Before: {score(model, held_out):.2f}")
    print(f"After: {score(model.learn(STEPS), held_out):.2f}")
