"""Lays batches out ahead of the device, with tf.data."""

import importlib.util
import traceback
from collections.abc import Generator, Sequence

import numpy as np

from input_pipeline.batching.batch import Batch
from input_pipeline.batching.plan import Plan
from input_pipeline.quiet_tensorflow import import_tensorflow

_PREFETCHED_STEPS = 8


def feed(plan: Plan, steps: Sequence[int]) -> Generator[list[Batch], None, None]:
    """The micro-batches of each step. Close it when done: a live iterator stops Python exiting."""
    if not importlib.util.find_spec("tensorflow"):  # prepared data can be trained on without it
        yield from map(plan.lay_out, steps)
        return
    tf = import_tensorflow()
    # A step has several shapes and tf.data one signature, so it carries the arrays' bytes and
    # shapes in two vectors.
    template = plan.lay_out(0)[0]
    leaves = tf.nest.flatten(template)

    def pack(index: np.int64) -> tuple[np.ndarray, np.ndarray]:
        arrays = [x for x in tf.nest.flatten(plan.lay_out(steps[int(index)])) if x is not None]
        shapes = [size for x in arrays for size in x.shape]
        return np.concatenate(arrays, axis=None, dtype=np.int32), np.array(shapes, np.int32)

    def unpack(values: np.ndarray, shapes: np.ndarray) -> list[Batch]:
        def take(like: np.ndarray) -> np.ndarray:
            nonlocal values, shapes
            shape, shapes = shapes[: like.ndim], shapes[like.ndim :]
            taken, values = values[: shape.prod()], values[shape.prod() :]
            return taken.reshape(shape)

        batches = []
        while len(values):
            arrays = [None if leaf is None else take(leaf) for leaf in leaves]
            batches.append(tf.nest.pack_sequence_as(template, arrays))
        return batches

    iterator = (
        tf.data.Dataset.range(len(steps))
        .map(lambda n: tf.numpy_function(pack, [n], [tf.int32] * 2), num_parallel_calls=2)
        .prefetch(_PREFETCHED_STEPS)
        .as_numpy_iterator()
    )
    try:
        for values, shapes in iterator:
            yield unpack(values, shapes)
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # they would keep the iterator alive
        raise
    finally:
        del iterator
