"""Where a round's time goes, and how near it comes to the machine's matrix-product rate.

    python benchmarks/round.py [PRESET] [key=value ...]

One worker process is pinned to one core and another has them all. They take turns, so that a
change in the machine's load touches both alike. On an accelerator, or where a process can't be
pinned, there is one worker.
"""

import functools
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from workers import processor

import popmarl
from popmarl.batching import take
from popmarl.learners.ppo import Notes
from popmarl.runs.assembly import make_rounds
from popmarl.runs.config import round_steps
from popmarl.runs.sources import parse_overrides
from popmarl.training.placement import BY_MEMBER
from popmarl.training.round import Rounds, State

TURNS = 15
ROUNDS_PER_TURN = 8  # about as many as training asks for in one call
MATRIX_SIDES = (256, 512, 1024)  # the fastest counts as the machine's rate
MATRIX_FLOP = 2**34  # for each side, in a turn

Job = Callable[[], Any]


class Guesser:
    """Acts without a network. A rollout with this player is the environment's part."""

    def blank_memory(self, team: popmarl.Team) -> None:
        return None

    def act(self, team: popmarl.Team, _policy: Any, _memory: Any, seen: Any, *_: Any) -> Any:
        # The actions depend on the view, or the compiler would drop the work of making it.
        noise = jax.lax.bitcast_convert_type(seen.view[..., 0], jnp.int32) >> 16
        action = noise % team.actions.size
        return popmarl.Choice(action, None, Notes(action, jnp.zeros(noise.shape), None))


def compiled(function: Callable[..., Any], *arguments: Any) -> Job:
    program = jax.jit(function).lower(*arguments).compile()
    return lambda: program(*arguments)


def stage_jobs(rounds: Rounds, state: State) -> tuple[dict[str, list[Job]], float]:
    """One member's stages of a round for each team, and those members' FLOP in that round."""
    jobs: dict[str, list[Job]] = {"environment": [], "playing": [], "learning": []}
    key, decisions = jax.random.key(0), {}
    for name, population in rounds.populations.items():
        member, rollout = take(state.members[name], 0), population.rollout
        learner = population.learner
        policy = learner.policy(member.learner)
        seats = {role: getattr(rollout, role) for role in ("seat", "rival")}
        unplayed = replace(
            rollout,
            **{role: seat and replace(seat, player=Guesser()) for role, seat in seats.items()},
        )
        play = compiled(used(rollout.play), member.games, policy, key)
        trajectory = play()[1]
        update = functools.partial(learner.update, rollout.seat.team)
        clock = popmarl.Clock(jnp.float32(0), jnp.float32(0))
        learn = compiled(update, member.learner, trajectory, member.hyperparameters, clock, key)
        jobs["environment"] += [
            compiled(used(unplayed.play), member.games, policy, key)
        ] * population.updates
        jobs["playing"] += [play] * population.updates
        jobs["learning"] += [learn] * population.updates
        decisions[name] = int(trajectory.valid.sum()) * population.updates

    flop = 0.0
    for name, population in rounds.populations.items():
        params = take(state.members[name].learner.weights.params, 0)
        (actor, actor_first), (critic, critic_first) = (
            products(params[n]) for n in ("actor", "critic")
        )
        # Backwards, each layer takes two more products, but the first needs no input gradient.
        gradient = 3 * (actor + critic) - actor_first - critic_first
        acting = actor * len(rounds.populations)  # in its own games, and as the opponent
        flop += decisions[name] * (acting + critic + population.learner.epochs * gradient)
    return jobs, flop


def used(play: Callable[..., Any]) -> Callable[..., Any]:
    """A rollout without the one output that PPO never reads, which a round never stores."""

    def trimmed(*arguments: Any) -> Any:
        games, steps, tally = play(*arguments)
        after = steps.next_observation
        after = after._replace(view=after.widest_view, critic_view=None)
        return games, steps._replace(next_observation=after), tally

    return trimmed


def products(params: Any) -> tuple[int, int]:
    """A network's FLOP for one input: in all of its layers, and in the first."""
    sizes = [2 * x.size for x in jax.tree.leaves(params) if x.ndim == 2]
    return sum(sizes), sizes[0]


def league_job(rounds: Rounds, state: State) -> Job:
    """Every member's draw, and the closing of the round."""
    league = next(iter(rounds.populations.values())).rollout.league
    members = jnp.arange(league.population)

    def work(standing: Any, now: jax.Array) -> Any:
        def draw(side: int, member: jax.Array) -> Any:
            key = jax.random.fold_in(jax.random.key(side), now + member)
            return league.draw(standing, side, member, (), now, key)

        drawn = [jax.vmap(functools.partial(draw, side))(members) for side in (0, 1)]
        policies = [take(archive.policies, members) for archive in standing.archives]
        results = [take(standing.payoff.seen_by(side), members) for side in (0, 1)]
        return drawn, league.close_round(standing, policies, results, now, jax.random.key(0))

    return compiled(work, state.league, state.rounds)


def matrix_job(rounds: Rounds, side: int) -> Job:
    """`MATRIX_FLOP` of square products, on every device at once."""

    def multiply(x: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, MATRIX_FLOP // (2 * side**3), lambda _, y: y @ x, x)

    placement = rounds.placement
    identities = np.tile(np.eye(side, dtype=np.float32), (placement.mesh.size, 1))
    placed = jax.device_put(identities, placement.shardings(BY_MEMBER))
    return compiled(placement.on_each_device(multiply, BY_MEMBER, BY_MEMBER), placed)


def serve(pipe: Connection, source: str, words: list[str], staged: bool) -> None:
    """Compile, send the facts, and then time every job once each time the parent asks."""
    config = popmarl.configure(source, **parse_overrides(words))
    rounds = make_rounds(config, 1 if staged else config.devices)
    state = jax.jit(rounds.init)(jax.random.key(0))
    began = time.perf_counter()
    scan = rounds.lower_scan(state).compile()
    facts = {
        "compile": time.perf_counter() - began,
        "devices": rounds.placement.mesh.size,
        "device": jax.devices()[0].device_kind,
        "steps": round_steps(config) * config.population * len(rounds.populations),
    }
    state, _ = scan(state, np.int32(1))

    def play_rounds() -> State:
        nonlocal state
        state, _ = scan(state, np.int32(ROUNDS_PER_TURN))
        return state

    jobs = {"rounds": [play_rounds]} | {side: [matrix_job(rounds, side)] for side in MATRIX_SIDES}
    if staged:
        kept = jax.tree.map(jnp.copy, state)
        stages, flop = stage_jobs(rounds, kept)
        jobs |= {name: stage * config.population for name, stage in stages.items()}
        jobs["league"] = [league_job(rounds, kept)] if kept.league else []
        facts["flop"] = flop * config.population
    pipe.send(facts)
    while pipe.recv():
        pipe.send({name: timed(parts) for name, parts in jobs.items()})


def timed(jobs: list[Job]) -> float:
    began = time.perf_counter()
    for job in jobs:
        jax.block_until_ready(job())
    return time.perf_counter() - began


def start_worker(source: str, words: list[str], cores: set[int] | None, staged: bool) -> Connection:
    """A worker inherits this process's affinity as it starts."""
    ours, theirs = multiprocessing.Pipe()
    if cores:
        os.sched_setaffinity(0, cores)
    context = multiprocessing.get_context("spawn")
    context.Process(target=serve, args=(theirs, source, words, staged), daemon=True).start()
    theirs.close()  # so that a worker that dies is noticed
    return ours


def spread(values: list[float], form: str) -> str:
    low, middle, high = statistics.quantiles(values, n=4)
    return f"{middle:{form}} ({low:{form}} to {high:{form}})"


def report(facts: list[dict[str, Any]], times: list[list[dict[Any, float]]]) -> None:
    print(f"{processor()}, JAX {jax.__version__}; medians of {TURNS} turns, with quartiles\n")
    round_times = [[turn["rounds"] / ROUNDS_PER_TURN for turn in turns] for turns in times]
    for fact, turns, seconds in zip(facts, times, round_times, strict=True):
        matrix_seconds = [min(turn[side] for side in MATRIX_SIDES) for turn in turns]
        rates = [fact["devices"] * MATRIX_FLOP / s for s in matrix_seconds]
        shares = [facts[0]["flop"] / s / rate for s, rate in zip(seconds, rates, strict=True)]
        print(f"{fact['devices']} × {fact['device']}, compiled in {fact['compile']:.0f} s")
        print(f"  steps a second           {spread([fact['steps'] / s for s in seconds], ',.0f')}")
        print(f"  matrix rate, GFLOP/s     {spread([rate / 1e9 for rate in rates], '.0f')}")
        print(f"  share reached by a round {spread(shares, '.1%')}")
    if len(facts) > 1:
        gains = [one / many for one, many in zip(*round_times, strict=True)]
        print(f"  speed over one device    {spread(gains, '.2f')}")

    stages = {name: statistics.median(turn[name] for turn in times[0]) for name in times[0][0]}
    stages["acting"] = stages["playing"] - stages["environment"]
    whole = statistics.median(round_times[0])
    names = ["environment", "acting", "learning", "league"]
    stages["remainder"] = whole - sum(stages[name] for name in names)
    print(f"\nA round on one device: {whole * 1e3:.0f} ms, {facts[0]['flop'] / 1e9:.1f} GFLOP")
    for name in [*names, "remainder"]:
        print(f"  {name:12}{stages[name] * 1e3:7.1f} ms {stages[name] / whole:7.1%}")


def main() -> None:
    words = sys.argv[1:]
    source = words.pop(0) if words and "=" not in words[0] else "hide-and-seek"
    popmarl.configure(source, **parse_overrides(words))  # a mistake should stop here
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    workers, facts = [], []
    for allowed, staged in [({min(cores)}, True), (cores, False)] if cores else [(None, True)]:
        workers.append(start_worker(source, words, allowed, staged))
        facts.append(workers[-1].recv())
        if facts[0]["device"] != "cpu" or len(cores) == 1:
            break

    times: list[list[dict[Any, float]]] = [[] for _ in workers]
    for _ in range(1 + TURNS):
        for worker, turns in zip(workers, times, strict=True):
            worker.send(True)
            turns.append(worker.recv())
    for worker in workers:
        worker.send(False)
    report(facts, [turns[1:] for turns in times])  # the first turn only warms up


if __name__ == "__main__":
    main()
