"""A cheap random generator for dropout and initial weights: a hash of each element's index.

It fuses with the work around it. JAX's default, Threefry, takes a sixth of a training step on a
CPU, and adds a loop to compile for every key that is derived.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jaxtyping import Array, PRNGKeyArray, UInt32

Key = UInt32[Array, " 2"]


def _hash(key: Key, x: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """MurmurHash3's finaliser, with a half of the key before each of its multiplications."""
    x = x + key[0]
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B) ^ key[1]
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16


def _fold_in(key: Key, data: Array | int) -> Key:
    offsets = np.array([0x9E3779B9, 0x7F4A7C15], np.uint32)
    return _hash(key[::-1], _hash(key, jnp.uint32(data)) + offsets)


def _bits(key: Key, width: int, shape: tuple[int, ...]) -> Array:
    indices = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return _hash(key, indices).astype(f"uint{width}")


def _split(key: Key, shape: tuple[int, ...]) -> UInt32[Array, "*shape 2"]:
    return jax.vmap(_fold_in, (None, 0))(~key, jnp.arange(math.prod(shape))).reshape(*shape, 2)


_GENERATOR = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _fold_in(jnp.array([0x243F6A88, 0x13198A2E], jnp.uint32), seed),
    split=_split,
    random_bits=_bits,
    fold_in=_fold_in,
    name="counter_hash",
)


def cheap_key(seed: int | Array) -> PRNGKeyArray:
    """A random key of this generator."""
    return jax.random.key(seed, impl=_GENERATOR)
