"""The options of `jaxmarl/<id>`, and the way from an id and its options to a game.

Options under `env.` are passed to the environment's constructor, and a list of numbers is passed as
an array. SMAX's `scenario` and Overcooked's `layout` take a name. Setting an option that the game
would ignore, such as `num_allies` together with `scenario`, is an error. So is JaxNav's
`map_id = "Grid-Buffer"`, which unpickles files. popmarl adds three options of its own:

- `teams` regroups the agents into up to eight teams, each a list of JaxMARL's names, as in
  `{ lead = ["agent_0"], rest = ["agent_1", "agent_2"] }`. With `"each"`, every agent has a team and
  a network of its own.
- `agent_ids = true` appends each agent's index in its team to its view, one-hot.
- `view = "features"`, in `overcooked`, replaces JaxMARL's `"grid"` with a short vector of all that
  can change, which trains much faster.
"""

import contextlib
import copy
import inspect
import io
import json
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from popmarl.core.errors import UserError, unknown
from popmarl.core.field_types import as_spelled
from popmarl.envs.contract import check_shapes, library_fault
from popmarl.envs.jaxmarl.adapter import JaxMarl
from popmarl.envs.jaxmarl.families import Family, OvercookedFeatures, Particles, Smax, family_of
from popmarl.envs.jaxmarl.squad import Agent
from popmarl.envs.protocol import MAX_TEAMS
from popmarl.envs.unused_options import refuse_unused

_VIEWS = ("grid", "features")  # of Overcooked
_PARTICLE_OPTIONS = (  # MPE reads these from its **kwargs, and ignores any others
    *("rad", "moveable", "silent", "collide", "mass", "accel", "max_speed", "u_noise", "c_noise"),
    *("damping", "contact_force", "contact_margin"),
)
_BRAX = ("ant_4x2", "halfcheetah_6x1", "hopper_3x1", "humanoid_9|8", "walker2d_2x3")
_MAX_SIZE = 1024  # of agents and the like, which JaxMARL builds and traces one by one
_STREAMS = ("stdout", "stderr", "__stdout__", "__stderr__")

_last: dict[tuple[str, str], JaxMarl] = {}  # each takes a second, and a report opens many runs


def from_jaxmarl(name: str, options: Mapping[str, Any]) -> JaxMarl:
    """Any environment in JaxMARL's registry. Options go to its constructor."""
    try:
        text = json.dumps(options)
    except TypeError:  # an object of the user's
        return _make(name, options)
    if (name, text) not in _last:
        _last.clear()
        _last[name, text] = _make(name, options)
    return copy.copy(_last[name, text])


def _make(name: str, options: Mapping[str, Any]) -> JaxMarl:
    with _hushed(), jax.enable_x64(False):
        jaxmarl = import_jaxmarl(f"jaxmarl/{name}")
        _require_playable(jaxmarl, name)
        refuse_unused(f"jaxmarl/{name}", options)
        theirs = {key: value for key, value in options.items() if key not in _our_options(name)}
        view = as_spelled(str(options.get("view", "grid")), _VIEWS)
        if name == "overcooked" and view not in _VIEWS:
            raise unknown("env.view", view, _VIEWS)
        ids = options.get("agent_ids", False)
        if not isinstance(ids, bool):
            raise UserError(f"env.agent_ids should be true or false, but is {ids!r}.")
        try:
            family = family_of(jaxmarl.make(name))
            if arguments := _arguments(jaxmarl, name, family, theirs):
                family = family_of(jaxmarl.make(name, **arguments))
            family = OvercookedFeatures(family.env) if view == "features" else family
            adapted = JaxMarl(family, _teams(family, options.get("teams")), ids)
            if theirs.get("shared_rewards"):  # of the coin game, which keeps no record of it
                adapted.game_type = "cooperative"
            check_shapes(adapted)
        except Exception as error:  # JaxMARL checks little, so a bad option may fail in any way
            fault = library_fault(error)
            cause = (str(fault) or type(fault).__name__).partition("\n")[0].rstrip(".")
            if theirs:
                raise UserError(
                    f"jaxmarl/{name} can't use {theirs}: {cause}. Change them."
                ) from None
            raise UserError(f"JaxMARL's own {name} fails: {cause}. Try a newer jaxmarl.") from None
    return adapted


def _our_options(name: str) -> tuple[str, ...]:
    return ("teams", "agent_ids", *["view"] * (name == "overcooked"))


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """JaxMARL prints as it is imported, after it has put `sys.__stdout__` in `sys.stdout`."""
    streams = {name: getattr(sys, name) for name in _STREAMS}
    vars(sys).update(dict.fromkeys(streams, io.StringIO()))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        vars(sys).update(streams)


def import_jaxmarl(for_whom: str) -> Any:
    try:
        with _hushed():
            import jaxmarl
    except ImportError:
        raise UserError(
            f'{for_whom} needs JaxMARL. In popmarl\'s folder, run: pip install ".[jaxmarl]"'
        ) from None
    return jaxmarl


def _require_playable(jaxmarl: Any, name: str) -> None:
    if name not in jaxmarl.registered_envs:
        known = (f"jaxmarl/{other}" for other in jaxmarl.registered_envs if not _refusal(other))
        raise unknown("environment", f"jaxmarl/{name}", known)
    if refusal := _refusal(name):
        raise refusal


def _refusal(name: str) -> UserError | None:
    if name == "LearnedPolicyEnemySMAX":
        return UserError(
            f"jaxmarl/{name} needs a network for the enemy, which settings can't hold. Use "
            "jaxmarl/SMAX with teams.enemies.init_from=RUN and teams.enemies.frozen=true."
        )
    if name.startswith("JaxRobotarium"):
        return UserError(
            f"jaxmarl/{name} lives in the separate package jaxrobotarium, whose games popmarl "
            "doesn't adapt. Choose another environment."
        )
    if name in _BRAX:
        return UserError(
            f"jaxmarl/{name} is built on Brax. JaxMARL has deprecated it, and it fails on a "
            "current MuJoCo. Choose another environment."
        )
    return None


def _arguments(jaxmarl: Any, name: str, plain: Family, given: Mapping[str, Any]) -> dict[str, Any]:
    """What the constructor is called with, given the family of the game without options."""
    makers = [type(plain.env)]
    makers += [jaxmarl.environments.SMAX] if isinstance(plain, Smax) else []
    makers += [jaxmarl.environments.SimpleMPE] if isinstance(plain, Particles) else []
    known = {*_our_options(name), *(_PARTICLE_OPTIONS if isinstance(plain, Particles) else ())}
    for maker in makers:
        parameters = inspect.signature(maker).parameters.values()
        known |= {p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD}
    if strangers := given.keys() - known:
        raise unknown("setting", f"env.{min(strangers)}", (f"env.{key}" for key in known))

    if given.get("map_id") == "Grid-Buffer":  # settings may come from anyone, so they run no code
        raise UserError(
            "env.map_id=Grid-Buffer makes JaxNav unpickle files, which can run any code. Choose "
            "another map, or build the game in a class of your own."
        )
    for key, value in given.items():
        is_size = (key.startswith("num_") and not key.endswith("_steps")) or key.endswith("_size")
        if is_size and isinstance(value, int | float) and value > _MAX_SIZE:
            raise UserError(f"env.{key} is {value}, and the limit is {_MAX_SIZE}. Lower it.")
    arguments = {key: _as_argument(value) for key, value in given.items()}
    named = {"scenario": jaxmarl.environments.smax.smax_env.MAP_NAME_TO_SCENARIO}
    named |= {"layout": jaxmarl.environments.overcooked_layouts} if name == "overcooked" else {}
    for key in named.keys() & given.keys():
        if str(given[key]) not in named[key]:
            raise unknown(f"env.{key}", given[key], named[key])
        arguments[key] = named[key][given[key]]
    return arguments


def _as_argument(value: Any) -> Any:
    """Settings hold only lists, where JaxMARL takes arrays, and inside a table tuples."""
    if isinstance(value, Mapping):
        return {key: tuple(x) if isinstance(x, list) else x for key, x in value.items()}
    if isinstance(value, list) and np.asarray(value).dtype.kind in "bif":
        return jnp.asarray(value)
    return value


def _teams(family: Family, given: object) -> Mapping[str, Sequence[Agent]]:
    inferred = family.teams()
    if given is None:
        return inferred
    agents = {str(agent): agent for team in inferred.values() for agent in team}
    if str(given).lower() == "each":
        if len(agents) > MAX_TEAMS:
            raise UserError(
                f"env.teams=each would make {len(agents)} teams, and the limit is {MAX_TEAMS}. "
                "List the agents of each team instead."
            )
        return {name: [agent] for name, agent in agents.items()}
    if not (
        isinstance(given, Mapping)
        and 1 <= len(given) <= MAX_TEAMS
        and all(isinstance(team, list | tuple) and team for team in given.values())
    ):
        example = ", ".join(f"{name} = {list(map(str, team))}" for name, team in inferred.items())
        raise UserError(
            f'env.teams should be "each", or list the agents of 1 to {MAX_TEAMS} teams, as in '
            f"{{ {example} }}."
        )
    listed = Counter(str(agent) for team in given.values() for agent in team)
    if strangers := listed.keys() - agents.keys():
        raise unknown("agent in env.teams", min(strangers), agents)
    if faulty := [agent for agent in agents if listed[agent] != 1]:
        raise UserError(
            f"env.teams lists {faulty[0]} {listed[faulty[0]]} times. Put it on exactly one team."
        )
    return {name: [agents[str(agent)] for agent in team] for name, team in given.items()}
