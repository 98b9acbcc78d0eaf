"""TensorFlow as a reader of data and nothing more."""

import os
from functools import cache
from typing import Any


@cache
def import_tensorflow() -> Any:
    """Imports TensorFlow in silence, and hides the accelerators from it, which are JAX's."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"  # importing JAX has set it to 1
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    return tf


@cache
def import_tfds() -> Any:
    """Imports TFDS, without progress bars or look-ups in Google's copies of datasets."""
    import_tensorflow()
    import tensorflow_datasets as tfds

    tfds.disable_progress_bar()
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    return tfds
