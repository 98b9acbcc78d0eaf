"""What depends on the machine: precision, memory, and compiling."""

import ctypes
import logging
import platform
from collections.abc import Callable
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from input_pipeline.storage.cache import cache_folder

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
# Both run as fast as the defaults: the first compiles in a third less time, and the second needs a
# fifth less memory.
_ON_CPU = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


@cache
def set_up() -> None:
    """Keeps compiled programs between processes."""
    # Only process 0 writes the cache, and GPU hosts share out the autotuning of a program: those
    # that compile it would wait for ever for the one that found it in its own cache.
    compiles_together = jax.distributed.is_initialized() and jax.default_backend() == "gpu"
    if not jax.config.jax_compilation_cache_dir and not compiles_together:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs what it also raises


def keep_freed_memory() -> None:
    """Tells glibc to keep the memory that is freed.

    By default glibc unmaps each step's scratch memory, and the next step faults it in again.
    """
    if _GLIBC:
        for option, value in ((_M_TRIM_THRESHOLD, -1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            _GLIBC.mallopt(option, value)


def release_freed_memory() -> None:
    """Gives freed memory back to the system, or it would pile up in holes too small to use."""
    if _GLIBC:
        _GLIBC.malloc_trim(ctypes.c_size_t(0))


def finished_on_cpu[T](result: T) -> T:
    """Waits for a result on a CPU, where each queued program takes scratch memory of its own."""
    return jax.block_until_ready(result) if jax.default_backend() == "cpu" else result


keep_freed_memory()  # before JAX starts its threads, which keep the arenas that they first get


def compute_dtype(precision: str) -> jnp.dtype:
    """The dtype of matrix products in training."""
    if precision == "auto":
        precision = "bfloat16" if _bfloat16_is_fast() else "float32"
    return jnp.dtype(precision)


def reply_dtype(precision: str) -> jnp.dtype:
    """The dtype of matrix products in replying and evaluating: on a CPU, always float32.

    Rounding depends on the shape of a batch, and in bfloat16 it is enough to change replies.
    """
    return compute_dtype("float32" if jax.default_backend() == "cpu" else precision)


def _bfloat16_is_fast() -> bool:
    device, cpuinfo = jax.local_devices()[0], Path("/proc/cpuinfo")
    if device.platform == "cpu":
        return cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
    capability = str(getattr(device, "compute_capability", ""))
    return not capability.startswith(("5.", "6.", "7."))  # NVIDIA has had it since 8.0


def cast_kernels(params: PyTree, dtype: jnp.dtype) -> PyTree:
    """The weights to compute with. Embeddings, biases and norms stay in float32."""
    return params if dtype == jnp.float32 else _cast_kernels(params, dtype)  # jit would copy


@partial(jax.jit, static_argnums=1)
def _cast_kernels(params: PyTree, dtype: jnp.dtype) -> PyTree:
    return jax.tree.map_with_path(
        lambda p, x: x.astype(dtype) if p[-1].key == "kernel" else x, params
    )


def with_full_precision(function: Callable) -> Callable:
    """Makes the function multiply float32 as float32, unless the user has told JAX otherwise.

    By default a TPU first rounds it to bfloat16, and a GPU to TF32. Other dtypes are unaffected.
    """

    @wraps(function)
    def precise(*arguments: Any, **keywords: Any) -> Any:
        with jax.default_matmul_precision(jax.config.jax_default_matmul_precision or "highest"):
            return function(*arguments, **keywords)

    return precise


def jit(function: Callable, **options: Any) -> Callable:
    """Compiles like `jax.jit`, with true float32 products and options that suit the device.

    Freed memory is given back to the system before each compilation.
    """
    is_plain = jax.default_backend() != "cpu" or jax.config.read("jax_disable_most_optimizations")

    @wraps(function)
    def traced(*arguments: Any, **keywords: Any) -> Any:
        # Or the compiler would leave lasting objects in the freed scratch, and spoil it for reuse.
        release_freed_memory()
        return with_full_precision(function)(*arguments, **keywords)

    return jax.jit(traced, compiler_options=None if is_plain else _ON_CPU, **options)
