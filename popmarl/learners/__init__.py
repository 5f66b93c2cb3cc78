"""Learners: the protocol, and one file per algorithm. `docs/new-learner.md` shows a subclass."""

from popmarl.core.hyperparameters import PerMember
from popmarl.learners.actor_critic import ActorCritic
from popmarl.learners.ddpg import DDPG
from popmarl.learners.dqn import DQN
from popmarl.learners.magnetic_ppo import MagneticPPO
from popmarl.learners.mmd import MMD
from popmarl.learners.ppo import PPO
from popmarl.learners.pqn import PQN
from popmarl.learners.sac import SAC

__all__ = ["DDPG", "DQN", "MMD", "PPO", "PQN", "SAC", "ActorCritic", "MagneticPPO", "PerMember"]
