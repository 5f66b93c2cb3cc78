"""One rival team's players in a member's games, or its partners. An episode keeps them to the end.

The games are split into a few groups with one opponent each, since gathering weights for every
game would move far more bytes than it computes on. When a group's opponent changes, games in
progress finish against the outgoing one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.batching import if_any
from popmarl.data_parallel import psum
from popmarl.experience import Observation, PyTree
from popmarl.league.archive import Opponent
from popmarl.training.acting import Seat
from popmarl.trees import select, take
from popmarl.tuning import for_gpu

_RIVALS_STREAM = 1 << 30  # of random numbers, past any that splitting the key reaches


class Opponents(NamedTuple):
    incoming: Opponent  # [group]
    outgoing: Opponent  # [group]
    on_outgoing: Array  # [env] bool. A group's games lie next to each other.
    memory: PyTree  # [env, agent]

    @property
    def groups(self) -> int:
        return len(self.incoming.slot)

    @property
    def both(self) -> Opponent:
        """The incoming opponents and then the outgoing ones: [2 * group]."""
        both: Opponent = jax.tree.map(lambda *x: jnp.concatenate(x), self.incoming, self.outgoing)
        return both

    @property
    def facing(self) -> Array:
        """Each game's opponent, as an index into `both`: [env]."""
        games = len(self.on_outgoing)
        return jnp.arange(games) // (games // self.groups) + self.groups * self.on_outgoing


def key_for(rival: int, key: Array) -> Array:
    """Each rival's own, from the key that they share."""
    return jax.random.fold_in(key, _RIVALS_STREAM + rival) if rival else key


def replace(opponents: Opponents, drawn: Opponent, in_progress: Array) -> Opponents:
    """Seat the `drawn` opponents, [group], in the groups whose outgoing one is finished."""
    on_outgoing = (opponents.on_outgoing & in_progress).reshape(opponents.groups, -1)
    free = psum(on_outgoing.sum(-1, dtype=jnp.int32)) == 0  # on all of the member's devices
    return opponents._replace(
        incoming=select(free, drawn, opponents.incoming),
        outgoing=select(free, opponents.incoming, opponents.outgoing),
        on_outgoing=select(free, in_progress.reshape(on_outgoing.shape), on_outgoing).ravel(),
    )


def restart(opponents: Opponents, seat: Seat, games: Array) -> Opponents:
    """Start new episodes in the marked games, [env], against their incoming opponent."""
    return opponents._replace(
        on_outgoing=opponents.on_outgoing & ~games,
        memory=select(games, seat.blank_memory(len(games)), opponents.memory),
    )


def act(
    opponents: Opponents,
    seats: Sequence[Seat],
    state: PyTree,
    observations: dict[str, Observation],
    key: Array,
    all_incoming: bool,
) -> tuple[Opponents, Array]:
    """Every game's opponent acts: [env, agent].

    The first seat is the archive's. Each further one is a fixed opponent's, and has one group.
    With `all_incoming`, every game is known to have started in this round.
    """
    (seat, *fixed), groups = seats, opponents.groups
    drawn, keys = slice(groups - len(fixed)), jax.random.split(key, groups)
    memories, states, seen, old = jax.tree.map(
        lambda x: x.reshape(groups, len(x) // groups, *x.shape[1:]),
        (opponents.memory, state, observations, opponents.on_outgoing),
    )

    @jax.jit  # traced once, for the incoming and the outgoing
    def choose(policies: PyTree) -> tuple[Array, PyTree]:
        inputs = (policies, memories, seat.shown(states, seen), keys)
        choice = jax.vmap(seat.act)(*take(inputs, drawn))
        return choice.action, choice.memory

    incoming, outgoing, old = opponents.incoming.policy, opponents.outgoing.policy, old[drawn]
    if all_incoming:
        action, memory = choose(incoming)
    elif for_gpu():
        both = jax.tree.map(lambda *x: jnp.stack(x), incoming, outgoing)
        chosen = jax.vmap(choose, axis_size=2)(both)
        action, memory = select(old, take(chosen, 1), take(chosen, 0))
    else:
        new = choose(incoming)
        action, memory = if_any(old, lambda: select(old, choose(outgoing), new), new)
    for group, other in enumerate(fixed, drawn.stop):
        choice = other.act((), (), take(other.shown(states, seen), group), keys[group])
        action = jnp.concatenate([action, choice.action[None]])
    memory = jax.tree.map(lambda x, y: jnp.concatenate([x, y[drawn.stop :]]), memory, memories)
    action, memory = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), (action, memory))
    return opponents._replace(memory=memory), action
