"""Which seed and member lives on which device, and how values move between the devices.

The mesh has three axes. Seeds exchange nothing. Members exchange policies and results, once a
round. The devices of one member exchange its gradients at every step (`data_parallel.py`).
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from popmarl.arrays import data_parallel
from popmarl.arrays.trees import is_key, select, take
from popmarl.arrays.tuning import Machine, Tuning, tracing_for
from popmarl.core.experience import PyTree
from popmarl.core.field_types import divisors
from popmarl.training.compiler import compiler_options

T = TypeVar("T")

_SEED, _MEMBER = "seed", "member"
_LEAGUE = (_MEMBER, data_parallel.AXIS)  # all of one seed's devices
BY_MEMBER = PartitionSpec(_LEAGUE)
BY_SEED = PartitionSpec(_SEED)
BY_SEED_AND_MEMBER = PartitionSpec(_SEED, _LEAGUE)
REPLICATED = PartitionSpec()


def assign_members(population: int, devices: int) -> np.ndarray:
    """Consecutive members for each device, [device, place], padded with the last member."""
    places = np.arange(-(-population // devices) * devices, dtype=np.int32).reshape(devices, -1)
    return np.minimum(places, population - 1)


def arrangement(devices: int, population: int, seeds: int) -> tuple[int, int]:
    """The fewest members of a team that a device must take, and the devices of one seed for that.

    Where it costs nothing, a seed gets fewer devices, since only those exchange anything.
    """
    return min(
        (-(-seeds // (devices // each)) * -(-population // each), each)
        for each in divisors(devices)
        if devices // each <= seeds
    )


class Sharding:
    """A member array has a row for each place on each of one seed's devices."""

    def __init__(
        self,
        population: int,
        devices: Sequence[Any],
        deterministic: bool,
        tuning: Tuning,
        seeds: int = 1,
        devices_per_member: int = 1,
    ) -> None:
        self.population, self.seeds, self.devices_per_member = population, seeds, devices_per_member
        members, columns = arrangement(len(devices) // devices_per_member, population, seeds)
        grid = np.array(devices).reshape(-1, columns, devices_per_member)
        self.mesh = Mesh(grid, (_SEED, *_LEAGUE), axis_types=(AxisType.Auto,) * 3)
        dealt = assign_members(population, columns)
        self.members = np.repeat(dealt, devices_per_member, 0).ravel()  # in each row
        self.per_device, self.seeds_per_device = dealt.shape[1], -(-seeds // len(grid))
        self.lanes = self.seeds_per_device * len(grid)  # the seeds, and padding
        self.machine = Machine.of(devices[0], tuning, members)
        self.compiler_options = compiler_options(self.machine.is_cpu, len(devices), deterministic)
        own = np.reshape([d.process_index == jax.process_index() for d in devices], grid.shape)
        self.own_members = np.unique(dealt[own.any((0, 2))])  # on this process's devices
        self.own_lanes = np.flatnonzero(np.repeat(own.any((1, 2)), self.seeds_per_device)).tolist()
        self._league_size = grid[0].size

    def shardings(self, specs: PyTree) -> PyTree:
        return jax.tree.map(lambda spec: NamedSharding(self.mesh, spec), specs)

    def on_each_device(
        self, function: Callable[[PyTree], PyTree], takes: PyTree, gives: PyTree
    ) -> Any:
        def tuned(argument: PyTree) -> PyTree:
            with tracing_for(self.machine):
                return function(argument)

        # With the check on, an environment's scans and conds would have to mark which of their
        # values vary between devices. The tests on several device counts stand in for it.
        return jax.shard_map(
            tuned, mesh=self.mesh, in_specs=(takes,), out_specs=gives, check_vma=False
        )

    def gather(self, tree: PyTree) -> PyTree:
        """Give every device all real members' values: [side, member]."""

        def whole(part: Array) -> Array:
            return jnp.asarray(jax.lax.all_gather(part, _MEMBER, axis=1, tiled=True))[
                :, : self.population
            ]

        return jax.tree.map(whole, tree)

    def pick(self, tree: PyTree, member: Array) -> PyTree:
        """Give every device one member's values. Each offers those in that member's place."""
        device, place = jnp.divmod(member, self.per_device)
        return take(jax.lax.all_gather(take(tree, place), _MEMBER), device)

    def fetch(self, tree: PyTree, members: Array) -> PyTree:
        """Give every device the values of just these members."""
        device, place = jnp.divmod(members, self.per_device)
        here = device == jax.lax.axis_index(_MEMBER)

        def shared(part: Array) -> Array:
            if is_key(part):
                return jnp.asarray(jax.random.wrap_key_data(shared(jax.random.key_data(part))))
            own = select(here, part[place], jnp.zeros_like(part[place]))
            return jnp.asarray(jax.lax.psum(own, _MEMBER), part.dtype)

        return jax.tree.map(shared, tree)

    def parallel_map(self, work: Callable[[PyTree], PyTree], items: PyTree) -> PyTree:
        """`work(items)`, for items that all of a seed's devices have. Each works on its share."""
        count, devices = len(jax.tree.leaves(items)[0]), self._league_size
        own = jax.lax.axis_index(_LEAGUE) + devices * jnp.arange(-(-count // devices))
        parts = jax.lax.all_gather(work(take(items, jnp.minimum(own, count - 1))), _LEAGUE, axis=1)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:count], parts)

    def after(self, earlier: PyTree, value: T) -> T:
        """`data_parallel.after`, for an exchange between members."""
        return data_parallel.after(earlier, value, self._league_size)
