"""Learners: the protocol, and one file per algorithm. `docs/new-learner.md` shows a subclass."""

from popmarl.core.hyperparameters import PerMember
from popmarl.learners.actor_critic import ActorCritic
from popmarl.learners.alphazero import AlphaZero
from popmarl.learners.ddpg import DDPG
from popmarl.learners.dqn import DQN
from popmarl.learners.magnetic_ppo import MagneticPPO
from popmarl.learners.mappo import IPPO, MAPPO
from popmarl.learners.mmd import MMD
from popmarl.learners.ppo import PPO
from popmarl.learners.pqn import PQN
from popmarl.learners.qmix import QMIX
from popmarl.learners.sac import SAC
from popmarl.learners.vdn import IQL, VDN

__all__ = [
    "DDPG",
    "DQN",
    "IPPO",
    "IQL",
    "MAPPO",
    "MMD",
    "PPO",
    "PQN",
    "QMIX",
    "SAC",
    "VDN",
    "ActorCritic",
    "AlphaZero",
    "MagneticPPO",
    "PerMember",
]
