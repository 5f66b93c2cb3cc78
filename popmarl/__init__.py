"""Populations of agents that learn by playing each other. `docs/python.md` shows how.

Names are imported on first use, so that `popmarl --help` need not wait for JAX. Type checkers and
editors read them from `__init__.pyi`.
"""

import importlib

__version__ = "0.3.0"

_PUBLIC = {
    "callbacks.base": ["Callback"],
    "config.make_env": ["check_env", "make_env"],
    "config.schema": ["Config"],
    "curricula.curriculum": ["Curriculum", "Levels"],
    "envs.protocol": ["Env", "Step"],
    "envs.timing": ["Timing"],
    "envs.wrapper": ["Wrapper"],
    "core.errors": ["UserError"],
    "evaluation.api": ["evaluate", "rollout", "watch"],
    "evaluation.human": ["play"],
    "interop.api": ["to_gymnasium", "to_jaxmarl", "to_pettingzoo"],
    "players.who": ["load_policy"],
    "policies.policy": ["Policy"],
    "core.experience": ["Choice", "Clock", "Observation", "Trajectory"],
    "core.model": ["Model"],
    "league.matchmaking": ["Candidates", "Matchmaker"],
    "learners.protocol": ["Learner"],
    "reports.page": ["report"],
    "runner.configure": ["configure"],
    "runner.exploit": ["exploit"],
    "runner.run": ["Run", "load", "train"],
    "runner.trainer": ["Trainer"],
    "spaces.teams": ["Box", "Discrete", "MultiDiscrete", "Team"],
    "storage.rows": ["Event", "Row"],
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name == "learners":
        return importlib.import_module("popmarl.learners")
    if name not in _HOMES:
        raise AttributeError(f"module 'popmarl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"popmarl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
