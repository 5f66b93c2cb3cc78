"""Simulations a second in training, beside `mctx` alone with the same game, network and batch.

    python benchmarks/search.py [key=value ...]

It times the preset `connect-four-search` on one core. The bare search is as pgx's own example has
it: one batch of positions, pgx's `step`, and JAX's own layers. The figures are medians of turns.
"""

import itertools
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from workers import pin_to_one_core

TURNS = 5


def bare_search(network: Mapping[str, Any], games: int, simulations: int) -> Callable[[], Any]:
    import jax
    import jax.numpy as jnp
    import mctx
    import pgx

    env, key = pgx.make("connect_four"), jax.random.key(0)
    states = jax.vmap(env.init)(jax.random.split(key, games))
    rows, columns, planes = states.observation[0].shape
    (channels,), side = network["channels"], network["kernel"]
    inputs = (rows - side + 1) * (columns - side + 1) * channels
    sizes = itertools.pairwise([inputs, *network["hidden"], env.num_actions + 1])
    shapes = [(side, side, planes, channels), *sizes]
    weights = [(jax.random.normal(key, x) / x[0] ** 0.5, jnp.zeros(x[-1])) for x in shapes]

    def judge(weights: Any, states: Any) -> dict[str, Any]:
        (kernel, bias), *dense = weights
        x, axes = states.observation.astype(jnp.float32), ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=axes) + bias
        for matrix, bias in dense:
            x = jax.nn.relu(x).reshape(games, -1) @ matrix + bias
        logits = jnp.where(states.legal_action_mask, x[:, :-1], -1e9)
        return {"prior_logits": logits, "value": x[:, -1]}

    def expand(weights: Any, key: Any, actions: Any, states: Any) -> Any:
        after = jax.vmap(env.step)(states, actions)
        reward = after.rewards[jnp.arange(games), states.current_player]
        discount = jnp.where(after.terminated, 0.0, -1.0)
        judged = judge(weights, after)
        return mctx.RecurrentFnOutput(reward=reward, discount=discount, **judged), after

    @jax.jit
    def search(weights: Any, states: Any) -> Any:
        root = mctx.RootFnOutput(embedding=states, **judge(weights, states))
        illegal = ~states.legal_action_mask
        return mctx.gumbel_muzero_policy(weights, key, root, expand, simulations, illegal).action

    return lambda: search(weights, states).block_until_ready()


def main() -> None:
    pin_to_one_core()  # before JAX counts the cores
    import tomllib

    import jax
    from popmarl_worker import started

    import popmarl
    from popmarl.cli.overrides import parse_overrides

    config = popmarl.configure("connect-four-search", **parse_overrides(sys.argv[1:]))
    learner = tomllib.loads(config.to_toml())["learner"]
    games, simulations, moves = (learner[x] for x in ("num_envs", "simulations", "rollout_length"))
    bare = bare_search(learner["network"], games, simulations)
    launch, state = started(config)

    def train() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(launch.compiled.play(state, 1, range(1)))

    contenders = {"training": train, "mctx alone": lambda: [bare() for _ in range(moves)]}
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _, (name, job) in itertools.product(range(1 + TURNS), contenders.items()):
        began = time.perf_counter()
        job()
        rates[name].append(games * moves * simulations / (time.perf_counter() - began))
    for name, (_, *warm) in rates.items():
        print(f"{name}: {statistics.median(warm):,.0f} simulations a second")


if __name__ == "__main__":
    main()
