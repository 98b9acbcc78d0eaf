"""Copies from a run only what is needed to reply."""

from dataclasses import replace
from pathlib import Path

from dialogue_jax.hardware import backend
from dialogue_jax.run.checkpoints import copy_params
from dialogue_jax.run.folder import RunFolder
from dialogue_jax.run.record import LOCATIONS, TrainingData, with_values
from input_pipeline.errors import require


def export(workdir: str | Path, output: str | Path, checkpoint: str = "best") -> int:
    """Writes a new folder with a run's settings, preprocessor and parameters. Gives their step."""
    backend.set_up()
    run, target = RunFolder(workdir), RunFolder(output)
    record, path = run.record(), target.path
    is_free = not path.exists() or (path.is_dir() and not any(path.iterdir()))
    require(is_free, f"{path} exists, and is not an empty folder; use another --output")
    preprocessor, nowhere = (
        run.preprocessor(record.settings),
        dict.fromkeys((*LOCATIONS, "init_from"), ""),
    )
    settings = with_values(record.settings, nowhere)
    inherited = (found := run.inherited()) and [
        TrainingData(key, with_values(replace(settings, data=data), nowhere).data)
        for key, data in found
    ]
    step = copy_params(run.checkpoints, checkpoint, target.checkpoints)
    target.write_preprocessor(preprocessor)
    # Last, so that an unfinished folder cannot be opened.
    replace(record, settings=settings, inherited=inherited, is_exported=True).write(target.config)
    return step
