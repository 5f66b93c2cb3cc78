"""One team's policies: the live members' first, then a fixed number of snapshots."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.experience import PyTree
from popmarl.trees import all_finite, select, take, tile

_NEVER = 2**31 - 1


class Archive(NamedTuple):
    """Every field has the leading axis [slot]."""

    policies: PyTree
    live: Array  # bool
    filled: Array  # bool. A live slot is not, while its member has diverged.
    born: Array  # the round after which a snapshot was taken; 0 for a live member
    owner: Array  # the member that it is, or that it is a snapshot of


class Opponent(NamedTuple):
    """A copy of a slot's policy, which stays as it is when the slot changes. So is a partner."""

    policy: PyTree
    slot: Array  # past the last slot for a fixed opponent, which needs no policy
    born: Array  # tells this snapshot from a later one in the same slot


def by_slot(archive: Archive, met: Opponent, values: Array) -> Array:
    """The sums of values by opponent, [slot].

    Those for a fixed opponent, or a snapshot that has since been overwritten, are dropped.
    """
    values = jnp.where(archive.born[met.slot] == met.born, values, 0.0)
    return jnp.zeros(len(archive.born)).at[met.slot].add(values, mode="drop")


def open_archive(policies: PyTree, population: int, snapshots: int) -> Archive:
    """The members' first policies, [member], and one snapshot of the first of them.

    With a `population` of 0, it holds only snapshots.
    """
    slots = jnp.arange(population + snapshots, dtype=jnp.int32)
    live, copies = take(policies, slice(population)), tile(take(policies, 0), snapshots)
    return Archive(
        policies=jax.tree.map(lambda *parts: jnp.concatenate(parts), live, copies),
        live=slots < population,
        filled=slots <= population,
        born=jnp.zeros_like(slots),
        owner=jnp.where(slots < population, slots, 0),
    )


def refresh(archive: Archive, policies: PyTree, population: int) -> Archive:
    """Put the members' current policies, [member], in the live slots, if they are finite."""
    finite = all_finite(policies, population)
    policies = select(finite, policies, take(archive.policies, slice(population)))
    return archive._replace(
        policies=jax.tree.map(
            lambda x, new: x.at[:population].set(new), archive.policies, policies
        ),
        filled=archive.filled.at[:population].set(finite),
    )


def next_slot(
    archive: Archive, now: Array, played: Array | None = None, by_owner: bool = False
) -> Array:
    """An empty slot, or else the snapshot whose loss leaves the smallest gap in history.

    The oldest snapshot stays. The rest come to lie about evenly over the run, however long it is.
    Given how much each slot was `played`, only the least played may go. `by_owner` first compares
    the gaps in each member's own history, and keeps each one's first snapshot while others remain.
    """
    born, kept = archive.born, archive.filled & ~archive.live

    def neighbours(among: Array) -> tuple[Array, Array]:
        earlier = jnp.where(among & (born < born[:, None]), born, -1).max(-1)
        return earlier, jnp.where(among & (born > born[:, None]), born, now).min(-1)

    earlier, later = neighbours(kept)
    spare = kept & (earlier >= 0)
    if by_owner:
        before, after = neighbours(kept & (archive.owner == archive.owner[:, None]))
        later_ones = spare & (before >= 0)
        spare = jnp.where(later_ones.any(), later_ones, spare)
        spare &= after - before == (after - before).min(where=spare, initial=_NEVER)
    if played is not None:
        spare &= played == played.min(where=spare, initial=jnp.inf)
    gap = jnp.where(spare, later - earlier, _NEVER)
    return jnp.where(archive.filled | archive.live, gap, -1).argmin()


def snapshot(
    archive: Archive, policy: PyTree, member: Array, slot: Array, now: Array, due: Array
) -> Archive:
    """Copy a member's policy into `slot`, if `due`."""
    copy = Archive(policy, jnp.bool(False), jnp.bool(True), now, member)
    entry = select(due, copy, take(archive, slot))
    written: Archive = jax.tree.map(lambda slots, x: slots.at[slot].set(x), archive, entry)
    return written
