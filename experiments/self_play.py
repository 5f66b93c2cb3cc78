"""Train hide-and-seek by self-play, then play each team against random opponents.

python experiments/self_play.py [SEED]
"""

import sys

import popmarl

seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
run = popmarl.train(popmarl.configure("hide-and-seek", seed=seed))
for name, team in run.evaluate(against="random")["teams"].items():
    print(f"{name} against random: mean return {team['return_mean']:.1f}")
