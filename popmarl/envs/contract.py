"""The contract test, which every environment must pass."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from popmarl.batching import select
from popmarl.envs.protocol import Step
from popmarl.envs.timing import timing_of
from popmarl.errors import UserError
from popmarl.experience import Observation, Tree
from popmarl.spaces import Box, Discrete, Team, random_action
from popmarl.tuning import exact


def check_teams(env: Any) -> None:
    """The part of the contract that needs no computing."""
    teams = env.teams
    _require(
        isinstance(teams, tuple | list)
        and len(teams) in (1, 2)
        and all(isinstance(team, Team) for team in teams),
        "teams must be a tuple of one or two popmarl.Team",
    )
    _require(len({team.name for team in teams}) == len(teams), "the teams' names must differ")
    for team in teams:
        _require(team.size >= 1, f"the team {team.name!r} must have an agent")
        _require(
            _rows_fit(team.view) and _rows_fit(team.widest_view),
            "a view with entities=(start, width) must have one axis, of start and some rows more",
        )
        _require(
            isinstance(team.actions, Discrete) or _is_continuous(team.actions),
            "actions must be a popmarl.Discrete, or a popmarl.Box of float32 with one axis and "
            "finite bounds",
        )
    _require(len(teams) == 1 or hasattr(env, "outcome"), "a game of two teams needs outcome(state)")


@exact("environment")
def check_play(env: Any, games: int, steps: int, seed: int) -> None:
    """Play random legal moves under `jit` and `vmap`, and raise `UserError` at the first fault."""
    check_teams(env)
    check_shapes(env)
    keys = jax.random.split(jax.random.key(seed), games)
    # Two separate traces, so that state kept outside the arguments shows as a difference.
    played, again = (jax.jit(jax.vmap(lambda key: _play(env, key, steps)))(keys) for _ in range(2))
    last, over, (running, observations, rewards, truncated) = played
    running, over = np.asarray(running), np.asarray(over)
    _check_timing(env, running, over, np.asarray(truncated), observations)

    for team in env.teams:
        seen = jax.tree.map(lambda x: np.asarray(x)[running], observations[team.name])
        for name, space in (("view", team.view), ("critic_view", team.critic_view)):
            _require(
                space is None or _within(getattr(seen, name), space),
                f"the {name} of {team.name!r} must be finite and within its Box",
            )
        _require(
            seen.legal is None or seen.legal.any(-1).all(),
            f"every agent of {team.name!r} needs a legal action",
        )
        earned = np.asarray(rewards[team.name])[running]
        _require(np.isfinite(earned).all(), f"the rewards of {team.name!r} must be finite")
    _require(
        jax.tree.all(jax.tree.map(np.array_equal, played[1:], again[1:])),
        "the same keys and actions must give the same game; draw all randomness from the key",
    )
    for name, values in jax.vmap(env.statistics)(last).items():
        _require(np.isfinite(values[over]).all(), f"the statistic {name!r} must be finite")
    if len(env.teams) == 2:
        outcomes = jax.vmap(env.outcome)(last)[over]
        _require(_within(outcomes, Box((), 0, 1)), "the outcome must be from 0 to 1")
    if hasattr(env, "render"):
        picture = env.render(jax.device_get(jax.tree.map(lambda x: x[0], last)))
        _require(
            isinstance(picture, np.ndarray)
            and picture.shape[2:] == (3,)
            and picture.dtype == "uint8",
            "render must give a NumPy array [height, width, 3] of uint8",
        )


def _check_timing(
    env: Any,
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


def check_shapes(env: Any) -> None:
    """The part of the contract that tracing can check, without compiling."""
    key = jax.eval_shape(jax.random.key, 0)
    state = jax.eval_shape(env.reset, key)
    blank = jax.eval_shape(lambda: {t.name: t.blank_observation(t.size) for t in env.teams})
    _require_alike("observations", jax.eval_shape(env.observe, state), blank)
    actions = jax.eval_shape(functools.partial(_random_actions, env), blank, key)
    step = jax.eval_shape(env.step, state, actions, key)
    _require(isinstance(step, Step), "step must give a popmarl.Step")
    _require_alike("the state after a step", step.state, state)

    rewards = {team.name: jax.ShapeDtypeStruct((team.size,), jnp.float32) for team in env.teams}
    _require_alike("rewards", step.rewards, rewards)
    for name in ("terminated", "truncated"):
        _require_alike(name, getattr(step, name), jax.ShapeDtypeStruct((), bool))
    if hasattr(env, "scripted"):
        _require_alike("scripted actions", jax.eval_shape(env.scripted, state, key), actions)
    if hasattr(env, "shaping"):
        _require_alike("shaping", jax.eval_shape(env.shaping, state, state), rewards)
    if hasattr(env, "retired"):
        flags = {name: seen.active for name, seen in blank.items()}
        _require_alike("retired", jax.eval_shape(env.retired, state), flags)
    if hasattr(env, "carry_over"):
        _require_alike("a carried state", jax.eval_shape(env.carry_over, state, state), state)

    scalars = dict(jax.eval_shape(env.statistics, state))
    if len(env.teams) == 2:
        scalars["outcome"] = jax.eval_shape(env.outcome, state)
    for name, value in scalars.items():
        _require(value.shape == (), f"{name!r} must be a scalar")


def _rows_fit(view: Box) -> bool:
    if view.entities is None:
        return True
    start, width = view.entities
    listed = view.shape[0] - start if len(view.shape) == 1 else -1
    return start > 0 and width > 0 and listed >= 0 and listed % width == 0


def _is_continuous(actions: object) -> bool:
    if not (isinstance(actions, Box) and len(actions.shape) == 1 and actions.dtype == "float32"):
        return False
    if not {np.shape(actions.low), np.shape(actions.high)} <= {(), actions.shape}:
        return False
    span = np.subtract(actions.high, actions.low)
    return bool((np.isfinite(span) & (span > 0)).all())


def _random_actions(env: Any, seen: dict[str, Observation], key: Array) -> dict[str, Array]:
    keys = zip(env.teams, jax.random.split(key), strict=False)
    return {team.name: random_action(team.actions, seen[team.name], key) for team, key in keys}


def _play(env: Any, key: Array, steps: int) -> Tree:
    def advance(game: tuple[Tree, Array], key: Array) -> Tree:
        (state, over), (env_key, action_key) = game, jax.random.split(key)
        seen = env.observe(state)
        step = env.step(state, _random_actions(env, seen, action_key), env_key)
        ended = over | step.terminated | step.truncated
        return (select(over, state, step.state), ended), (~over, seen, step.rewards, step.truncated)

    reset_key, play_key = jax.random.split(key)
    start = (env.reset(reset_key), jnp.bool(False))
    (state, over), history = jax.lax.scan(advance, start, jax.random.split(play_key, steps))
    return state, over, history


def _within(values: Any, space: Box) -> bool:
    low, high = space.bounds
    return bool((np.isfinite(values) & (values >= low) & (values <= high)).all())


def _require_alike(what: str, found: Tree, expected: Tree) -> None:
    def describe(tree: Tree) -> dict[str, str]:
        leaves = jax.tree.leaves_with_path(tree)
        return {jax.tree_util.keystr(path): f"{x.dtype}{list(x.shape)}" for path, x in leaves}

    has, needs = describe(found), describe(expected)
    for path in needs | has:
        _require(
            has.get(path) == needs.get(path),
            f"{what}{path} must be {needs.get(path, 'absent')}, but is {has.get(path, 'absent')}",
        )


def _require(holds: Any, rule: str) -> None:
    if not holds:
        raise UserError(f"The environment breaks the contract: {rule}.")
