import jax
import jax.numpy as jnp
import pytest

from popmarl.runtime.peak_memory import peak

ROWS, WIDTH = 4096, 64
LAYER = 4 * ROWS * WIDTH  # bytes


def traced(function, *shapes):
    return jax.jit(function).trace(*(jax.ShapeDtypeStruct(x, jnp.float32) for x in shapes))


def loss(weights, x):
    for layer in range(len(weights)):  # iterating over an array may take all of its rows at once
        x = jnp.tanh(x @ weights[layer])
    return x.sum()


def test_a_forward_pass_holds_two_layers_at_a_time():
    found = peak(traced(loss, (8, WIDTH, WIDTH), (ROWS, WIDTH)).jaxpr.jaxpr)
    assert found.bytes == pytest.approx(2 * LAYER, rel=0.01)


def test_the_peak_of_a_gradient_is_near_what_xla_reserves():
    program = traced(jax.grad(loss), (8, WIDTH, WIDTH), (ROWS, WIDTH))
    reserved = program.lower().compile().memory_analysis().temp_size_in_bytes
    found = peak(program.jaxpr.jaxpr)
    assert 0.5 * reserved < found.bytes < 1.1 * reserved
    assert found.largest.shape == (ROWS, WIDTH)


def test_what_is_merged_unused_or_changed_in_place_takes_no_room():
    def program(x):
        _ = x @ x.T
        total = (x[:, None] - x).sum()
        return jax.lax.fori_loop(0, 9, lambda row, x: x.at[row].set(total), x)

    assert peak(traced(program, (ROWS, WIDTH)).jaxpr.jaxpr).bytes < LAYER / 100


def test_a_loop_holds_all_its_results_and_one_turns_work():
    def program(x, weights):
        return jax.lax.scan(lambda _, w: (None, (x @ w).sum(1)), None, weights)[1]

    found = peak(traced(program, (ROWS, WIDTH), (100, WIDTH, 32)).jaxpr.jaxpr)
    assert found.bytes == pytest.approx(100 * 4 * ROWS + LAYER / 2, rel=0.01)
