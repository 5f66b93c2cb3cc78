"""Which of a member's arrays are dealt out among its devices. Each has a copy of the others."""

import jax
from jax import Array

from popmarl.arrays import data_parallel
from popmarl.arrays.trees import by_name
from popmarl.learners.protocol import Player, is_data_parallel
from popmarl.learners.replay import DEALT_OUT, ReplayBuffer
from popmarl.training.roster import Member

COPIED = 0


def blocks(player: Player, members: Member, devices: int) -> Member:
    """For each array, how many rows go to one of the `devices` at a time, or `COPIED`.

    The rows are on the first axis after those of `members.number`.
    """
    axis = members.number.ndim
    experience = player.experience_fields if is_data_parallel(player) else ()

    def block(name: str, shape: tuple[int, ...]) -> int:
        field, *path = name.split(".")
        if devices == 1 or name.startswith("games.opponents."):  # which are by group
            return COPIED
        if field == "games":
            return 1
        if field != "learner" or not set(path[:1]) & set(experience):
            return COPIED
        if isinstance(getattr(members.learner, path[0]), ReplayBuffer):
            return 1 if set(path) & set(DEALT_OUT) else COPIED
        return shape[axis] // int(
            members.games.episodes.over.shape[axis]
        )  # [env], or [env × agent]

    found = [block(name, x.shape) for name, x in by_name(members).items()]
    by_array: Member = jax.tree.unflatten(jax.tree.structure(members), found)
    return by_array


def own_share(player: Player, members: Member) -> Member:
    """What this device keeps of whole members."""

    def kept(whole: Array, block: int) -> Array:
        return data_parallel.own(whole, members.number.ndim, block) if block else whole

    shares: Member = jax.tree.map(kept, members, blocks(player, members, data_parallel.devices()))
    return shares
