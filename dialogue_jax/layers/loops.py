"""A scan whose backward pass leaves the gradients of reused arrays until after the loop.

The backward pass of `lax.scan` adds into the whole gradient of every weight at every step, which
costs more than the step itself and piles up rounding error in bfloat16. Here a step computes
`reusing(function, constant, x)`. Backwards, it only hands out x and the gradient of its result,
through a dummy input called a slot, and one large product over all steps follows the outermost loop.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, PyTree

Function = Callable[[PyTree, Array], Array]
Slot = tuple[Array, Array]  # zeros shaped like x and the result; its gradient is x and the result's


class _Use(NamedTuple):
    function: Function
    constant: PyTree
    x: jax.ShapeDtypeStruct


_enclosing_loop: ContextVar[Callable[[_Use], Slot] | None] = ContextVar("loop", default=None)


def reusing(function: Function, constant: PyTree, x: Array) -> Array:
    """function(constant, x), where `constant` is made outside the loops, or is part of their xs."""
    slot_for = _enclosing_loop.get()
    if slot_for is None:
        return function(constant, x)
    slot = slot_for(_Use(function, constant, jax.ShapeDtypeStruct(x.shape, x.dtype)))
    return _report(function, jax.lax.stop_gradient(constant), slot, x)


def scan(
    module: nn.Module,
    step: Callable[[Any, Any], tuple[Any, Any]],
    carry: PyTree,
    xs: PyTree,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """`lax.scan` over a step that calls the layers of `module`."""
    first = jax.tree.map(lambda x: x[0], xs)
    if module.is_initializing():
        step(carry, first)  # Flax cannot create parameters inside a loop
    slot_for = _enclosing_loop.get() or _collect
    slots = [slot_for(use) for use in _uses_over_all_steps(step, carry, first, xs)]

    def body(carry: PyTree, inputs: tuple[PyTree, list[Slot]]) -> tuple[Any, Any]:
        unused = iter(inputs[1])
        with _inside_loop(lambda _: next(unused)):
            return step(carry, inputs[0])

    return jax.lax.scan(body, carry, (xs, slots), reverse=reverse)


def _uses_over_all_steps(step: Callable, carry: PyTree, first: PyTree, xs: PyTree) -> list[_Use]:
    """Found by tracing one step abstractly."""
    uses, length = [], len(jax.tree.leaves(xs)[0])

    def trace(carry: PyTree, x: PyTree) -> None:
        whole = dict(zip(map(id, jax.tree.leaves(x)), jax.tree.leaves(xs), strict=True))

        def note(use: _Use) -> Slot:
            axes = jax.tree.map(lambda part: 0 if id(part) in whole else None, use.constant)
            constant = jax.tree.map(lambda part: whole.get(id(part), part), use.constant)
            stacked = jax.ShapeDtypeStruct((length, *use.x.shape), use.x.dtype)
            uses.append(_Use(jax.vmap(use.function, (axes, 0)), constant, stacked))
            return _zeros(*use)

        with _inside_loop(note):
            step(carry, x)

    jax.eval_shape(trace, carry, first)
    return uses


@contextlib.contextmanager
def _inside_loop(slot_for: Callable[[_Use], Slot]) -> Iterator[None]:
    token = _enclosing_loop.set(slot_for)
    try:
        yield
    finally:
        _enclosing_loop.reset(token)


def _zeros(function: Function, constant: PyTree, x: jax.ShapeDtypeStruct) -> Slot:
    return jnp.zeros_like(x), jnp.zeros_like(jax.eval_shape(function, constant, x))


def _collect(use: _Use) -> Slot:
    """A slot that turns what the steps report into the gradient of the constant."""

    def backward(constant: PyTree, reported: Slot) -> tuple[PyTree]:
        x, gradient = reported
        return jax.vjp(lambda constant: use.function(constant, x), constant)[1](gradient)

    slot = jax.custom_vjp(lambda constant: _zeros(use.function, constant, use.x))
    slot.defvjp(lambda constant: (slot(constant), constant), backward)
    return slot(use.constant)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _report(function: Function, constant: PyTree, slot: Slot, x: Array) -> Array:
    return function(constant, x)


def _report_backward(function: Function, saved: tuple[PyTree, Array], gradient: Array) -> tuple:
    constant, x = saved
    return None, (x, gradient), *jax.vjp(partial(function, constant), x)[1](gradient)


_report.defvjp(lambda f, constant, _, x: (f(constant, x), (constant, x)), _report_backward)
