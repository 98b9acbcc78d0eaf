"""A scan whose backward pass leaves the gradients of reused arrays until after the loop.

The backward pass of `lax.scan` adds into the whole gradient of every weight at every step, which
costs more than the step itself and piles up rounding error in bfloat16. Here a step computes
`reusing(function, constant, x)`. Backwards, it only hands out x and the gradient of its result,
through a dummy input called a slot, and one product over all steps follows the outermost loop.

A slot holds one x, so it must never be shared by several calls: their reports would be added up.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, Bool, Float, PyTree

Function = Callable[[PyTree, Array], Array]
Slot = tuple[Array, Array]  # zeros shaped like x and the result; its gradient is x and the result's


class _Use(NamedTuple):
    """One call of `reusing` within a loop's step."""

    function: Function
    constant: PyTree
    x: jax.ShapeDtypeStruct
    arrange: Callable[[PyTree], PyTree]
    broadcasts: bool


# Gives a use its slot, and its constant arranged and cut off from the gradient. That is done
# outside the loops: done inside, the constant would be saved again at every step.
Provider = Callable[[_Use], tuple[PyTree, Slot]]
_step: ContextVar[tuple[Provider | None, object]] = ContextVar("step", default=(None, None))


def reusing(
    function: Function,
    constant: PyTree,
    x: Array,
    arrange: Callable[[PyTree], PyTree] = lambda constant: constant,
    broadcasts: bool = False,
) -> Array:
    """Computes `function(constant, x)`, and leaves the constant's gradient until after the loops.

    `constant` must be made outside the loops, or be part of their xs. `function` must take both it
    and `arrange(constant)`, which is worked out once for all steps and keeps any leading axes.
    If it `broadcasts` over leading axes of x, it is given all steps at once, and not under `vmap`.
    """
    provide = _enclosing_loop()
    if provide is None:
        return function(constant, x)
    use = _Use(function, constant, jax.ShapeDtypeStruct(x.shape, x.dtype), arrange, broadcasts)
    return _report(function, *provide(use), x)


def scan(
    module: nn.Module,
    step: Callable[[Any, Any], tuple[Any, Any]],
    carry: PyTree,
    xs: PyTree,
    reverse: bool = False,
    needed: Bool[Array, " steps"] | None = None,
) -> tuple[Any, Any]:
    """Runs `lax.scan` over a step that calls the layers of `module`.

    A step that is not `needed` must leave the carry as it is, and its output may be zeros.
    """
    if module.is_initializing():  # Flax cannot create parameters in a loop; one step makes them all
        carry, y = step(carry, jax.tree.map(lambda x: x[0], xs))
        return carry, jax.tree.map(lambda y: jnp.broadcast_to(y, (_length(xs), *y.shape)), y)
    uses, stepped, y, closure = _trace_uses(step, carry, xs)
    provide = _enclosing_loop() or partial(_collect, _zero_batched_like(carry, xs, closure))
    provided = list(map(provide, uses))
    per_step = jax.tree.map(lambda is_xs, part: part if is_xs else None, stepped, provided)

    def body(carry: PyTree, inputs: tuple[PyTree, PyTree]) -> tuple[Any, Any]:
        x, now = inputs
        parts = iter(jax.tree.map(lambda is_xs, a, b: b if is_xs else a, stepped, provided, now))
        with _inside_loop(lambda _: next(parts)):
            return step(carry, x)

    def body_or_skip(carry: PyTree, n: Array) -> tuple[Any, Any]:
        nth = partial(jax.lax.dynamic_index_in_dim, index=n, keepdims=False)
        return jax.lax.cond(
            nth(needed),
            lambda: body(carry, jax.tree.map(nth, (xs, per_step))),
            lambda: (carry, jax.tree.map(jnp.zeros_like, y)),
        )

    # An enclosing loop means teacher forcing, in shapes too tight for skipping to pay.
    if needed is None or _enclosing_loop():
        result = jax.lax.scan(body, carry, (xs, per_step), reverse=reverse)
    else:
        result = jax.lax.scan(body_or_skip, carry, jnp.arange(len(needed)), reverse=reverse)
    # A second derivative would miss the constants, which are cut off from the gradient.
    return result if _enclosing_loop() else _differentiable(1, result, [u.constant for u in uses])


def _trace_uses(
    step: Callable, carry: PyTree, xs: PyTree
) -> tuple[list[_Use], PyTree, PyTree, Sequence[Array]]:
    """Each use over all steps, which of its parts are xs, and the step's output and closure."""
    uses, stepped, length = [], [], _length(xs)

    def trace(carry: PyTree, x: PyTree) -> PyTree:
        whole = dict(zip(map(id, jax.tree.leaves(x)), jax.tree.leaves(xs), strict=True))

        def note(use: _Use) -> tuple[PyTree, Slot]:
            is_xs = jax.tree.map(lambda part: id(part) in whole, use.constant)
            axes = jax.tree.map(lambda sliced: 0 if sliced else None, is_xs)
            constant = jax.tree.map(lambda part: whole.get(id(part), part), use.constant)
            stacked = jax.ShapeDtypeStruct((length, *use.x.shape), use.x.dtype)
            broadcasts = use.broadcasts and not any(jax.tree.leaves(is_xs))
            function = use.function if broadcasts else jax.vmap(use.function, (axes, 0))
            uses.append(_Use(function, constant, stacked, use.arrange, broadcasts))
            stepped.append((is_xs, True))
            return use.arrange(use.constant), _zeros(use.function, use.constant, use.x)

        with _inside_loop(note):
            return step(carry, x)[1]

    traced, y = jax.make_jaxpr(trace, return_shape=True)(carry, jax.tree.map(lambda x: x[0], xs))
    return uses, stepped, y, traced.consts


def _length(xs: PyTree) -> int:
    return len(jax.tree.leaves(xs)[0])


@contextlib.contextmanager
def _inside_loop(provide: Provider) -> Iterator[None]:
    token = _step.set((provide, get_opaque_trace_state()))
    try:
        yield
    finally:
        _step.reset(token)


def _enclosing_loop() -> Provider | None:
    """The loop whose step is running, unless `vmap` or another transformation lies between."""
    provide, trace = _step.get()
    return provide if trace == get_opaque_trace_state() else None


def _zero_batched_like(*inputs: PyTree) -> Float[Array, ""]:
    """A zero that has the batch axes of any `vmap` over the inputs."""

    @jax.custom_batching.custom_vmap
    def zero(inputs: PyTree) -> Array:
        return jnp.zeros(())

    zero.def_vmap(lambda size, _, inputs: (jnp.full(size, zero(inputs)), True))
    return zero(jax.lax.stop_gradient(inputs))


def _zeros(function: Function, constant: PyTree, x: jax.ShapeDtypeStruct) -> Slot:
    return jnp.zeros_like(x), jnp.zeros_like(jax.eval_shape(function, constant, x))


def _collect(zero: Float[Array, ""], use: _Use) -> tuple[PyTree, Slot]:
    """Makes the slot that turns what the steps report into the constant's gradient.

    It is filled with `zero`, so that under `vmap` each member of the batch has its own.
    """

    @jax.custom_vjp
    def slot(constant: PyTree, zero: Array) -> Slot:
        return jax.tree.map(lambda x: jnp.full_like(x, zero), _zeros(use.function, constant, use.x))

    def backward(constant: PyTree, reported: Slot) -> tuple[PyTree, None]:
        x, gradient = reported
        _, pull_back = jax.vjp(lambda constant: use.function(constant, x), constant)
        return pull_back(gradient)[0], None

    slot.defvjp(lambda constant, zero: (slot(constant, zero), constant), backward)
    return use.arrange(jax.lax.stop_gradient(use.constant)), slot(use.constant, zero)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _report(function: Function, constant: PyTree, slot: Slot, x: Array) -> Array:
    return function(constant, x)


def _report_backward(function: Function, saved: tuple[PyTree, Array], gradient: Array) -> tuple:
    constant, x = saved
    return None, (x, gradient), *jax.vjp(partial(function, constant), x)[1](gradient)


_report.defvjp(lambda f, constant, _, x: (f(constant, x), (constant, x)), _report_backward)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable(times: int, result: PyTree, constants: PyTree) -> PyTree:
    """The result, which can be differentiated only so many times."""
    return result


@_differentiable.defjvp
def _count_down(times: int, inputs: tuple, tangents: tuple) -> tuple[PyTree, PyTree]:
    if not times:
        raise TypeError("loops.scan has no second derivative; use jax.lax.scan")
    return _differentiable(times - 1, *inputs), tangents[0]
