"""The contract test, which every environment must pass."""

import functools
import numbers
import traceback
from collections.abc import Callable, Mapping
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from popmarl.arrays.trees import by_name, is_key, select
from popmarl.arrays.tuning import full_precision
from popmarl.arrays.x64 import narrow_type
from popmarl.core.errors import UserError
from popmarl.core.experience import Observation, PyTree
from popmarl.core.hooks import implements
from popmarl.envs.conformed import Conformed
from popmarl.envs.protocol import MAX_TEAMS, Env, GameType, Step, game_type_of
from popmarl.envs.timing import timing_of
from popmarl.spaces.teams import (
    Box,
    Discrete,
    MultiDiscrete,
    Team,
    boxes_of,
    random_action,
    with_mask,
)

_REAL = {"bool", "bfloat16", "float16", "float32", "float64"}
_REAL |= {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
_MAX_BOUND = 1e38  # of an action, so that the sum of two is still finite in float32
_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


def check_teams(env: Env) -> None:
    """The part of the contract that needs no computing."""
    teams = env.teams
    _require(
        isinstance(teams, tuple | list)
        and 1 <= len(teams) <= MAX_TEAMS
        and all(isinstance(team, Team) for team in teams),
        f"teams must be a tuple of 1 to {MAX_TEAMS} popmarl.Team",
    )
    _require(len({team.name for team in teams}) == len(teams), "the teams' names must differ")
    for team in teams:
        _require(team.name, "a team's name must not be empty")
        _require(team.size >= 1, f"the team {team.name!r} must have an agent")
        _require(
            _is_view(team.view) and _is_view(team.widest_view),
            f"a view of {team.name!r} must be a popmarl.Box of at least one real number, or a "
            "dictionary of such views, whose keys are text without dots",
        )
        _require(
            all(map(_rows_fit, boxes_of(team.view) + boxes_of(team.widest_view))),
            "a view with entities=(start, width) must have one axis, of start and some rows more",
        )
        _require(
            all(map(callable, team.symmetries))
            and (isinstance(team.actions, Discrete) or not team.symmetries),
            "symmetries must be functions, and are for Discrete actions",
        )
        _require(
            _are_actions(team.actions),
            "actions must be a popmarl.Discrete of at least one, a popmarl.MultiDiscrete of such "
            "parts, or a popmarl.Box of float32 or float64 with one axis and finite bounds, "
            "within ±1e38",
        )
    types = [x for x in get_args(GameType) if len(teams) > 1 or x != "competitive"]
    _require(
        game_type_of(env) in types,
        f"game_type must be {' or '.join(map(repr, types))}"
        + ", with one team" * (len(teams) == 1),
    )
    _require(
        game_type_of(env) != "competitive" or implements(env, Env.outcome),
        "a game of two teams or more needs outcome(state), or a game_type that has no winners",
    )


@full_precision("environment")
def check_play(env: Env, games: int, steps: int, seed: int) -> None:
    """Play random legal moves under `jit` and `vmap`, and raise `UserError` at the first fault."""
    check_teams(env)
    check_shapes(env)
    keys, game = jax.random.split(jax.random.key(seed), games), Conformed(env)
    # Two separate traces, so that state kept outside the arguments shows as a difference.
    played, again = (jax.jit(jax.vmap(lambda key: _play(game, key, steps)))(keys) for _ in range(2))
    last, over, (running, observations, rewards, truncated), final = played
    running, over = np.asarray(running), np.asarray(over)
    if env.perfect_information:
        _check_turns(env, running, observations, rewards)
    _check_timing(env, running, over, np.asarray(truncated), observations)

    for team in env.teams:
        seen = jax.tree.map(lambda x: np.asarray(x)[running], observations[team.name])
        for name, space in (("view", team.view), ("critic_view", team.critic_view)):
            views, ends = (jax.tree.leaves(getattr(x, name)) for x in (seen, final[team.name]))
            for box, view, end in zip(boxes_of(space) if space else (), views, ends, strict=True):
                _require(
                    all(_broadcasts(bound.shape, box.shape) for bound in box.bounds),
                    f"the bounds of the {name} of {team.name!r} must fit its shape, {box.shape}",
                )
                _require(
                    _within(view, box),
                    f"the {name} of {team.name!r} must be finite and within its Box",
                )
                _require(
                    jnp.isfinite(end).all(),
                    f"the {name} of {team.name!r} must be finite after the last step too",
                )
        if seen.legal is not None:
            legal, actions = seen.legal[seen.active], team.actions
            parts = actions.split(legal) if isinstance(actions, MultiDiscrete) else [legal]
            _require(
                all(part.any(-1).all() for part in parts),
                f"every active agent of {team.name!r} needs a legal action",
            )
        earned = np.asarray(rewards[team.name])[running]
        _require(np.isfinite(earned).all(), f"the rewards of {team.name!r} must be finite")
    alike = functools.partial(jnp.array_equal, equal_nan=True)  # a step after the last may be NaN
    _require(
        jax.tree.all(jax.tree.map(alike, played[1:], again[1:])),
        "the same keys and actions must give the same game; draw all randomness from the key",
    )
    for name, values in jax.vmap(game.statistics)(last).items():
        _require(np.isfinite(values[over]).all(), f"the statistic {name!r} must be finite")
    for outcomes in jax.tree.leaves(jax.vmap(env.outcome)(last)) if len(env.teams) > 1 else ():
        _require(_within(outcomes[over], Box((), 0, 1)), "the outcome must be from 0 to 1")
    if implements(env, Env.render):
        picture = env.render(jax.device_get(jax.tree.map(lambda x: x[0], last)))
        _require(
            isinstance(picture, np.ndarray | Array)
            and picture.shape[2:] == (3,)
            and picture.dtype == "uint8",
            "render must give an array [height, width, 3] of uint8",
        )


def _check_turns(
    env: Env, running: np.ndarray, observations: dict[str, Observation], rewards: dict[str, Array]
) -> None:
    """What a search counts on. All three start with [game, step]."""
    on_turn = sum(np.asarray(seen.active)[running].sum(-1) for seen in observations.values())
    _require(np.all(on_turn == 1), "with perfect_information, one agent must be active at a time")
    if len(rewards) == 2 and game_type_of(env) == "competitive":
        first, second = (np.asarray(x)[running].sum(-1) for x in rewards.values())
        _require(
            np.allclose(first, -second, equal_nan=True),
            "with perfect_information, one of two rivals must lose what the other wins",
        )


def _check_timing(
    env: Env,
    running: np.ndarray,
    over: np.ndarray,
    truncated: np.ndarray,
    observations: dict[str, Observation],
) -> None:
    """`over` is [game], and the others start with [game, step]."""
    timing, lengths = timing_of(env), running.sum(1)
    if steps := timing.exact_steps:
        _require(
            np.where(over, lengths == steps, lengths < steps).all(),
            f"every episode must take the {steps} steps that timing.exact_steps promises",
        )
    cut = lengths[(truncated & running).any(1)]
    _require(
        (cut >= (timing.time_limit or np.inf)).all(),
        "no episode may be truncated sooner than timing.time_limit promises",
    )
    _require(timing.waits.keys() <= observations.keys(), "timing.waits must be by team")
    for name, seen in observations.items():
        active = np.asarray(seen.active)
        _require(
            not (timing.stays_active and (active[:, :-1] & ~active[:, 1:])[running[:, 1:]].any()),
            f"the agents of {name!r} must stay active, as timing.stays_active promises",
        )
        _require(
            not (active & running[..., None])[:, : timing.waits.get(name, 0)].any(),
            f"no agent of {name!r} may be active sooner than timing.waits promises",
        )


def check_shapes(env: Env) -> None:
    """The part of the contract that tracing can check, without compiling."""
    _check_members(env)
    key = jax.eval_shape(jax.random.key, 0)
    state = _traced("reset", env.reset, key)
    _check_state(state, key)
    blank = jax.eval_shape(lambda: {t.name: t.blank_observation(t.size) for t in env.teams})
    seen = _traced("observe", env.observe, state)
    for team in env.teams:
        if isinstance(seen, dict) and isinstance(own := seen.get(team.name), Observation):
            seen[team.name] = jax.eval_shape(functools.partial(with_mask, team.actions), own)
    _require_alike("observations", seen, blank)
    for team in env.teams if env.perfect_information else ():  # only a search uses symmetries
        own = jax.eval_shape(team.blank_observation)[:2]
        for symmetry in team.symmetries:
            _require_alike("a symmetry's results", _traced("a symmetry", symmetry, *own), own)
    actions = jax.eval_shape(functools.partial(_random_actions, env), blank, key)
    step = _traced(
        "step", env.step, state, jax.eval_shape(Conformed(env).as_declared, actions), key
    )
    _require(isinstance(step, Step), "step must give a popmarl.Step")
    _require_state("a step", step.state, state)

    rewards = {team.name: jax.ShapeDtypeStruct((team.size,), jnp.float32) for team in env.teams}
    _require_alike("rewards", _as_floats(step.rewards), rewards)
    for name in ("terminated", "truncated"):
        _require_alike(name, getattr(step, name), jax.ShapeDtypeStruct((), bool))
    if implements(env, Env.scripted):
        _require_alike("scripted actions", _traced("scripted", env.scripted, state, key), actions)
    for name, script in env.scripted_players().items():
        _require_alike(
            f"the actions of scripted:{name}", _traced(name, script, state, key), actions
        )
    if implements(env, Env.shaping):
        _require_alike(
            "shaping", _as_floats(_traced("shaping", env.shaping, state, state)), rewards
        )
    if implements(env, Env.retired):
        flags = {name: seen.active for name, seen in blank.items()}
        _require_alike("retired", _traced("retired", env.retired, state), flags)
    if implements(env, Env.carry_over):
        _require_state("carry_over", _traced("carry_over", env.carry_over, state, state), state)

    statistics = _traced("statistics", env.statistics, state)
    _require(
        isinstance(statistics, Mapping) and all(isinstance(name, str) for name in statistics),
        "statistics must give a dictionary whose keys are text, or {}",
    )
    scalars = list(statistics.items())
    if len(names := [team.name for team in env.teams]) > 1:
        outcome = _traced("outcome", env.outcome, state)
        by_team = isinstance(outcome, Mapping)
        _require(
            outcome.keys() == set(names) if by_team else len(names) == 2,
            f"outcome must give a dictionary with a result for each of {', '.join(names)}",
        )
        scalars += [("outcome", x) for x in (outcome.values() if by_team else [outcome])]
    for name, value in scalars:
        is_scalar = getattr(value, "shape", None) == () and _is_real(value.dtype)
        _require(is_scalar, f"{name!r} must be a scalar")


def _check_members(env: Env) -> None:
    _require(isinstance(env.version, int | float | str | None), "version must be a Python int")
    pace: object = env.frames_per_second
    _require(
        isinstance(pace, numbers.Real) and float(pace) > 0, "frames_per_second must be above 0"
    )


def _check_state(state: PyTree, key: Any) -> None:
    """What batching and checkpoints need of it."""
    count, named = len(jax.tree.leaves(state)), by_name(state)
    _require(count, "the state must hold an array. With nothing to keep, give jnp.int32(0)")
    _require(len(named) == count, "no two parts of the state may have the same dotted path")
    for name, leaf in named.items():
        _require(
            leaf.dtype == key.dtype
            if is_key(leaf)
            else _is_real(leaf.dtype) or leaf.dtype == "complex64",
            f"a checkpoint can't hold the {leaf.dtype} of state{f'.{name}' * bool(name)}. Keep "
            "real numbers, complex64 and keys of JAX's default kind",
        )


def _traced(name: str, rule: Callable[..., PyTree], *arguments: PyTree) -> Any:
    """The shapes and types of what a rule gives."""

    def arrays(*arguments: PyTree) -> PyTree:
        result = rule(*arguments)
        for leaf in jax.tree.leaves(result):
            _require(
                isinstance(leaf, Array | np.ndarray | np.generic | int | float | complex),
                f"{name} must give a tree of arrays, but it holds a {type(leaf).__name__}. Use a "
                "NamedTuple or a dictionary, or a dataclass under jax.tree_util.register_dataclass",
            )
        return result

    try:
        shapes = jax.eval_shape(arrays, *arguments)
    except _NEEDS_A_VALUE as error:
        raise UserError(
            f"The environment's {name} needs an array's value in Python, at {_line_of(error)}. JAX "
            "traces a game, so its arrays have no values yet. Use jnp.where for `if`, & | ~ for "
            "`and`, `or` and `not`, and jax.numpy for NumPy, int() and float()."
        ) from error
    # In play, a Python number becomes an array of a definite type before the next rule gets it.
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), shapes)


def library_fault(error: Exception) -> BaseException:
    """What failed in another library's game. A refusal of popmarl's own is raised as it is.

    The advice on tracing is for a game's author, so here its cause takes its place.
    """
    fault = (error.__cause__ or error) if isinstance(error, UserError) else error
    if isinstance(fault, UserError):
        raise error
    return fault


def _line_of(error: Exception) -> str:
    """The game's own line, since the command prints no traceback."""
    return [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith(("jax.", "numpy."))
    ][-1]


def _as_floats(rewards: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x.update(dtype=jnp.float32) if _is_real(x.dtype) else x, rewards)


def _is_real(dtype: Any) -> bool:
    return str(dtype) in _REAL


def _is_view(view: object) -> bool:
    if isinstance(view, Mapping):
        named = all(isinstance(name, str) and name and "." not in name for name in view)
        return bool(view) and named and all(map(_is_view, view.values()))
    return isinstance(view, Box) and min(view.shape, default=1) > 0 and _is_real(view.dtype)


def _broadcasts(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    pairs = zip(shape[::-1], whole[::-1], strict=False)
    return len(shape) <= len(whole) and all(part in (1, full) for part, full in pairs)


def _rows_fit(view: Box) -> bool:
    if view.entities is None:
        return True
    start, width = view.entities if len(view.entities) == 2 else (0, 0)
    listed = view.shape[0] - start if len(view.shape) == 1 else -1
    return start > 0 and width > 0 and listed >= 0 and listed % width == 0


def _are_actions(actions: object) -> bool:
    if isinstance(actions, Discrete):
        return actions.size >= 1
    if isinstance(actions, MultiDiscrete):
        return min(actions.sizes, default=0) >= 1
    if not (isinstance(actions, Box) and _is_view(actions) and len(actions.shape) == 1):
        return False
    low, high = actions.bounds
    return (
        narrow_type(actions.dtype) == "float32"
        and _broadcasts(low.shape, actions.shape)
        and _broadcasts(high.shape, actions.shape)
        and bool(((low > -_MAX_BOUND) & (low < high) & (high < _MAX_BOUND)).all())
    )


def _random_actions(env: Env, seen: dict[str, Observation], key: Array) -> dict[str, Array]:
    keys = zip(env.teams, jax.random.split(key, len(env.teams)), strict=True)
    return {team.name: random_action(team.actions, seen[team.name], key) for team, key in keys}


def _play(env: Env, key: Array, steps: int) -> PyTree:
    def advance(game: tuple[PyTree, Array], key: Array) -> PyTree:
        (state, over), (env_key, action_key) = game, jax.random.split(key)
        seen = env.observe(state)
        step = env.step(state, _random_actions(env, seen, action_key), env_key)
        ended = over | step.terminated | step.truncated
        return (select(over, state, step.state), ended), (~over, seen, step.rewards, step.truncated)

    reset_key, play_key = jax.random.split(key)
    start = (env.reset(reset_key), jnp.bool(False))
    (state, over), history = jax.lax.scan(advance, start, jax.random.split(play_key, steps))
    return state, over, history, env.observe(state)


def _within(values: Any, space: Box) -> bool:
    low, high = space.bounds
    return bool((np.isfinite(values) & (values >= low) & (values <= high)).all())


def _require_state(after: str, found: PyTree, first: PyTree) -> None:
    what = f"after {after}, state"
    _require_alike(what, found, first, ". Keep the types and shapes that reset gives")
    has: object = jax.tree.structure(found)
    needs: object = jax.tree.structure(first)
    _require(has == needs, f"{what} must be a {needs}, as after a reset, but is a {has}")


def _require_alike(what: str, found: PyTree, expected: PyTree, fix: str = "") -> None:
    """In JAX's 64-bit mode, either width of a type will do."""

    def describe(tree: PyTree) -> dict[str, str]:
        leaves = jax.tree.leaves_with_path(tree)
        return {
            jax.tree_util.keystr(path): f"{narrow_type(x.dtype)}{list(x.shape)}"
            for path, x in leaves
        }

    has, needs = describe(found), describe(expected)
    for path in needs | has:
        _require(
            has.get(path) == needs.get(path),
            f"{what}{path} must be {needs.get(path, 'absent')}, but is {has.get(path, 'absent')}"
            + fix,
        )


def _require(holds: Any, rule: str) -> None:
    if not holds:
        raise UserError(f"The environment breaks the contract: {rule}.")
