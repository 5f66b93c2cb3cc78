"""H100s that XLA can compile for, on any Linux machine. `h100.pbtxt` has their specifications.

python benchmarks/h100.py      # installs what that takes into benchmarks/.cuda: about 700 MB
"""

import importlib.metadata
import importlib.util
import subprocess
import sys
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
JAX = importlib.metadata.version("jax")
_FOLDER = _HERE / ".cuda" / JAX
_PACKAGES = (
    f"jax-cuda13-plugin=={JAX}",
    f"jax-cuda13-pjrt=={JAX}",
    "nvidia-cuda-nvcc==13.0.*",  # the assembler
    "nvidia-nvvm==13.0.*",  # the maths functions
)


def _jax_has_cuda() -> bool:
    return any(importlib.util.find_spec(f"jax_cuda{major}_plugin") for major in (12, 13))


def is_installed() -> bool:
    return _FOLDER.exists() or _jax_has_cuda()


def install() -> None:
    """Beside the environment and not in it, where JAX would look for a card at every start."""
    if not is_installed():
        draft = _FOLDER.with_name("draft")
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
        subprocess.run([*pip, "--target", draft, *_PACKAGES], check=True)
        draft.rename(_FOLDER)


def devices(count: int) -> list[Any]:
    """Call this before JAX is imported. Operations then run on the CPU."""
    if not _jax_has_cuda():
        sys.path.append(str(_FOLDER))
    import jax
    from jax.experimental import topologies

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    card = (_HERE / "h100.pbtxt").read_text("ascii")
    found = topologies.get_topology_desc(
        "h100", "cuda", target_config=card, topology=f"1x1x{count}"
    )
    return list(found.devices)


def compiled(lowered: Any) -> dict[str, Any]:
    """The optimised HLO, and the bytes of memory on each card. No kernel is chosen by timing."""
    program = lowered.compile({"xla_gpu_autotune_level": 0})
    memory = program.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return {"hlo": program.as_text(), "memory": held + memory.temp_size_in_bytes}


if __name__ == "__main__":
    install()
