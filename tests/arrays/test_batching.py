import jax
import jax.numpy as jnp
import numpy as np
import pytest

from popmarl.arrays.batching import (
    CPU_ROWS,
    if_any,
    items_at_once,
    map_batches,
    only_if,
    reduce_few,
)
from popmarl.arrays.tuning import tracing_for
from tests.machines import GPU


@pytest.mark.parametrize(("flags", "ran"), [([[0, 0], [0, 0]], 0), ([[0, 0], [0, 1]], 1)])
def test_if_any_is_one_branch_for_all_of_a_nested_vmap(flags, ran):
    branch = jax.vmap(jax.vmap(lambda flag: if_any(flag, lambda: 1, 0)))
    assert branch(jnp.array(flags, bool)).tolist() == [[ran] * 2] * 2
    assert "cond" in str(jax.make_jaxpr(branch)(jnp.array(flags, bool)))


@pytest.mark.parametrize("rows", [1, CPU_ROWS // 3, 2 * CPU_ROWS])
def test_map_batches_keeps_the_order_for_any_batch(rows):
    assert map_batches(jnp.square, jnp.arange(6), rows).tolist() == [0, 1, 4, 9, 16, 25]


def test_a_gpu_takes_all_members_at_once_unless_they_would_fill_its_memory():
    with tracing_for(GPU):
        assert items_at_once(jnp.zeros(12), 12, rows_each=10**6, bytes_each=10**6) == 12
        assert items_at_once(jnp.zeros(12), 12, rows_each=1, bytes_each=10**9) == 4
        assert items_at_once(jnp.zeros(12), 12, rows_each=1, bytes_each=10**10) == 1


@pytest.mark.parametrize("length", [0, 1, 5, 11])
def test_a_gpu_sums_few_numbers_without_a_reduction(length):
    x = np.random.default_rng(length).integers(9, size=(2, 3, length), dtype=np.int32)
    with tracing_for(GPU):
        assert (reduce_few(jnp.add, x) == x.sum(-1)).all()
        program = str(jax.make_jaxpr(lambda x: reduce_few(jnp.add, x))(x))
    assert ("reduce_sum" in program) == (length in (0, 11))


def test_work_that_only_a_neighbour_needs_leaves_no_trace():
    def counted(due):
        return only_if(due, lambda: jnp.int32(1), jnp.int32(0))

    assert jax.vmap(counted)(jnp.array([True, False])).tolist() == [1, 0]
