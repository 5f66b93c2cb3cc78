"""The built-in environments, learners and their like, by name. A new one is one line here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from popmarl.curricula.curriculum import Curriculum, Learnability, Plr, Random
from popmarl.envs.classic.cartpole import CartPole
from popmarl.envs.classic.pendulum import Pendulum
from popmarl.envs.games.kuhn_poker import KuhnPoker
from popmarl.envs.games.leduc_poker import LeducPoker
from popmarl.envs.games.levers import Levers
from popmarl.envs.games.matrix import Matrix, RockPaperScissors
from popmarl.envs.games.two_step import TwoStep
from popmarl.envs.gymnax_adapter import from_gymnax
from popmarl.envs.hide_and_seek.courtyard import Courtyard
from popmarl.envs.hide_and_seek.physics.game import Physics
from popmarl.envs.hide_and_seek.quadrant import Quadrant
from popmarl.envs.hide_and_seek.rooms import Rooms
from popmarl.envs.hide_and_seek.transfer.building import Blueprint, Shelter
from popmarl.envs.hide_and_seek.transfer.counting import ObjectCounting
from popmarl.envs.hide_and_seek.transfer.locking import LockAndReturn, SequentialLock
from popmarl.envs.jaxmarl.making import from_jaxmarl
from popmarl.envs.maxatar.asterix import Asterix
from popmarl.envs.maxatar.breakout import Breakout
from popmarl.envs.maxatar.freeway import Freeway
from popmarl.envs.maxatar.seaquest import Seaquest
from popmarl.envs.maxatar.space_invaders import SpaceInvaders
from popmarl.envs.openspiel.adapter import from_openspiel
from popmarl.envs.pgx_adapter import from_pgx
from popmarl.envs.protocol import Env
from popmarl.league.alphastar import AlphaStar
from popmarl.league.matchmaking import (
    Itself,
    Latest,
    Matchmaker,
    Nash,
    OpenAIFive,
    Pfsp,
    Recent,
    Uniform,
    Worst,
)
from popmarl.league.psro import Psro
from popmarl.league.twins import Twins
from popmarl.learners.actor_critic import ActorCritic
from popmarl.learners.alphazero import AlphaZero
from popmarl.learners.ddpg import DDPG
from popmarl.learners.dqn import DQN
from popmarl.learners.magnetic_ppo import MagneticPPO
from popmarl.learners.mappo import IPPO, MAPPO
from popmarl.learners.mmd import MMD
from popmarl.learners.optimizers import Adam, Muon, RMSProp, Transformation
from popmarl.learners.ppo import PPO
from popmarl.learners.pqn import PQN
from popmarl.learners.protocol import Learner
from popmarl.learners.qmix import QMIX
from popmarl.learners.sac import SAC
from popmarl.learners.vdn import IQL, VDN
from popmarl.networks.torsos import Conv, Entity, Mlp, Torso


@dataclass(frozen=True)
class Kind:
    noun: str
    base: type
    built_in: Mapping[str, type]
    selector: str = "name"  # the key that says which one
    suites: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # for <suite>/<its id>
    aliases: Mapping[str, str] = field(default_factory=dict)
    plural: str | None = None  # unless it is the noun with an s

    def has(self, name: object) -> bool:
        return name in self.built_in or str(name).partition("/")[0] in self.suites

    @property
    def names(self) -> list[str]:
        return [*self.built_in, *(f"{suite}/<id>" for suite in self.suites)]


ENVS = Kind(
    "environment",
    Env,
    {
        "hide_and_seek/quadrant": Quadrant,
        "hide_and_seek/rooms": Rooms,
        "hide_and_seek/courtyard": Courtyard,
        "hide_and_seek/physics": Physics,
        "hide_and_seek/lock_and_return": LockAndReturn,
        "hide_and_seek/sequential_lock": SequentialLock,
        "hide_and_seek/blueprint": Blueprint,
        "hide_and_seek/shelter": Shelter,
        "hide_and_seek/object_counting": ObjectCounting,
        "maxatar/asterix": Asterix,
        "maxatar/breakout": Breakout,
        "maxatar/freeway": Freeway,
        "maxatar/seaquest": Seaquest,
        "maxatar/space_invaders": SpaceInvaders,
        "classic/cartpole": CartPole,
        "classic/pendulum": Pendulum,
        "games/matrix": Matrix,
        "games/rock_paper_scissors": RockPaperScissors,
        "games/kuhn_poker": KuhnPoker,
        "games/leduc_poker": LeducPoker,
        "games/levers": Levers,
        "games/two_step": TwoStep,
    },
    suites={
        "gymnax": from_gymnax,
        "jaxmarl": from_jaxmarl,
        "openspiel": from_openspiel,
        "pgx": from_pgx,
    },
    aliases={"hide_and_seek": "hide_and_seek/quadrant"},
)
LEARNERS = Kind(
    "learner",
    Learner,
    {
        "dqn": DQN,
        "ddpg": DDPG,
        "sac": SAC,
        "actor_critic": ActorCritic,
        "ppo": PPO,
        "magnetic_ppo": MagneticPPO,
        "pqn": PQN,
        "mmd": MMD,
        "ippo": IPPO,
        "mappo": MAPPO,
        "iql": IQL,
        "vdn": VDN,
        "qmix": QMIX,
        "alphazero": AlphaZero,
    },
)
MATCHMAKERS = Kind(
    "matchmaker",
    Matchmaker,
    {
        "latest": Latest,
        "itself": Itself,
        "uniform": Uniform,
        "recent": Recent,
        "pfsp": Pfsp,
        "worst": Worst,
        "openai_five": OpenAIFive,
        "nash": Nash,
        "psro": Psro,
        "alphastar": AlphaStar,
        "twins": Twins,
    },
)
CURRICULA = Kind(
    "curriculum",
    Curriculum,
    {"random": Random, "learnability": Learnability, "plr": Plr},
    plural="curricula",
)
NETWORKS = Kind("network", Torso, {"mlp": Mlp, "conv": Conv, "entity": Entity}, selector="kind")
OPTIMIZERS = Kind("optimizer", Transformation, {"adam": Adam, "rmsprop": RMSProp, "muon": Muon})
KINDS = (ENVS, LEARNERS, NETWORKS, OPTIMIZERS, MATCHMAKERS, CURRICULA)

PARTS = {"network": NETWORKS, "optimizer": OPTIMIZERS}
"""The settings of a learner that are components themselves."""
