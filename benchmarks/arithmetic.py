"""The arithmetic of a compiled function, and the rate at which this machine does arithmetic."""

import math
import timeit
from statistics import median_high
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import PyTree

from dialogue_jax.model import DialogueModel
from input_pipeline.batching.batch import Batch


def flops(function: jax.stages.Wrapped, *arguments: object, iterations: int = 1) -> float:
    """The operations in a function's matrix products, padding included.

    A `while` loop counts `iterations` times, and a choice counts as its middling branch.
    """

    def count(jaxpr: Jaxpr) -> float:
        total = 0.0
        for equation in jaxpr.eqns:
            if equation.primitive.name == "dot_general":
                (summed, _), _ = equation.params["dimension_numbers"]
                depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
                total += 2 * depth * equation.outvars[0].aval.size
            repeats = {"scan": equation.params.get("length"), "while": iterations}
            parts = list(map(count, jaxprs_in_params(equation.params)))
            inner = median_high(parts) if equation.primitive.name == "cond" else sum(parts)
            total += repeats.get(equation.primitive.name, 1) * inner
        return total

    whole = function.trace(*arguments).jaxpr.jaxpr
    return count(dce_jaxpr(whole, used_outputs=True)[0])


def training_flops(model: DialogueModel, params: PyTree, batches: list[Batch]) -> float:
    def loss(params: PyTree, batch: Batch) -> Any:
        return model.apply({"params": params}, batch, 0, method="loss")

    gradient = jax.jit(jax.value_and_grad(loss))
    return sum(flops(gradient, params, batch) for batch in batches)


def matrix_rate(dtype: jnp.dtype) -> float:
    """The most operations a second that a large matrix product reaches."""
    # A CPU is at its fastest with short sums.
    size, terms = (2048, 512) if jax.default_backend() == "cpu" else (8192, 8192)
    x, y = jnp.ones((size, terms), dtype), jnp.ones((terms, size), dtype)
    multiply = jax.jit(jnp.matmul)
    seconds = min(timeit.repeat(lambda: multiply(x, y).block_until_ready(), number=1, repeat=100))
    return 2 * size**2 * terms / seconds
