"""rejax's round, compiled for an H100 that need not be there."""

from typing import Any

import h100
from workers import serve


def compiled(request: dict[str, Any]) -> dict[str, Any]:
    (card,) = h100.devices(1)
    import jax
    from rejax_worker import training

    start, train, steps = training(**request)
    there = jax.sharding.SingleDeviceSharding(card)
    program = jax.jit(train, in_shardings=there, donate_argnums=0)
    return h100.compiled(program.lower(jax.eval_shape(start), 1)) | {"steps": steps}


if __name__ == "__main__":
    serve(compiled)
