"""Steps a second of hide-and-seek in physics, on one core: alone, and in training.

    python benchmarks/physics.py

Alone, 192 games are played with random actions, and each step writes both teams' views. Resets and
statistics are counted too. Training is that of its preset, in turns with the courtyard's.
"""

import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

from workers import pin_to_one_core

GAMES, TURNS = 192, 7
Job = Callable[[], int]  # plays on, and gives the number of steps that it took


def alone() -> Job:
    import jax

    import popmarl

    env: Any = popmarl.make_env("hide_and_seek/physics")
    keys, shape = jax.random.split(jax.random.key(0), GAMES), (env.episode_length, GAMES, 2, 4)
    actions = {
        team.name: jax.random.randint(key, shape, 0, jax.numpy.array(team.actions.sizes))
        for team, key in zip(env.teams, keys, strict=False)
    }

    def views(states: Any) -> Any:
        return [seen.view for seen in jax.vmap(env.observe)(states).values()]

    @jax.jit
    def play(keys: Any, actions: Any) -> Any:
        def step(carry: Any, actions: Any) -> Any:
            states, rewards, *_ = jax.vmap(env.step)(carry[0], actions, keys)
            return (states, views(states)), rewards

        states = jax.vmap(env.reset)(keys)
        (states, seen), rewards = jax.lax.scan(step, (states, views(states)), actions)
        return jax.vmap(env.statistics)(states), seen, rewards

    def job() -> int:
        jax.block_until_ready(play(keys, actions))
        return int(GAMES * env.episode_length)

    return job


def training(preset: str) -> Job:
    """A step is one of each team's member, as `steps` counts them."""
    import jax
    from popmarl_worker import started

    import popmarl

    launch, state = started(popmarl.configure(preset, league={"panel_every": 0}))

    def job() -> int:
        nonlocal state
        state, _ = jax.block_until_ready(launch.compiled.play(state, 1, range(1)))
        return launch.plan.round_steps

    return job


def main() -> None:
    pin_to_one_core()  # before JAX counts the cores
    jobs = {"the game alone": alone(), **{x: training(x) for x in ("physics", "six-phases")}}
    rates: dict[str, list[float]] = {name: [] for name in jobs}
    for _, (name, job) in itertools.product(range(1 + TURNS), jobs.items()):
        began = time.perf_counter()
        steps = job()
        rates[name].append(steps / (time.perf_counter() - began))
    for name, (_, *warm) in rates.items():
        print(f"{name}: {statistics.median(warm):,.0f} steps a second")


if __name__ == "__main__":
    main()
