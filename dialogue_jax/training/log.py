"""What a run reports as it goes: a progress bar, `metrics.jsonl` and TensorBoard."""

import contextlib
import json
import math
import sys
from dataclasses import replace

from tensorboardX import SummaryWriter
from tqdm import tqdm

from dialogue_jax.run.folder import RunFolder, replacing
from dialogue_jax.training.progress import Progress


class TrainLog(contextlib.AbstractContextManager):
    def __init__(self, run: RunFolder, progress: Progress, steps: int, minutes: float) -> None:
        self._path, self._progress, self._steps, self._minutes = run.log, progress, steps, minutes
        self._previous, start = replace(progress), progress.step
        with replacing(run.log) as path:  # the steps since the checkpoint will be taken again
            kept = (row for row in run.log_rows() if row["step"] <= start)
            path.write_text("".join(json.dumps(row) + "\n" for row in kept))
        self._board = SummaryWriter(str(run.tensorboard), purge_step=start + 1)
        self._bar = tqdm(
            initial=start,
            total=steps,
            unit="step",
            smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else 30,  # a log file needs no animation
            maxinterval=60,
        )

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        self._board.close()

    def tick(self) -> None:
        if self._minutes:  # the steps that there will be time for
            step, seconds = self._progress.step, self._progress.seconds
            expected = math.ceil(step * max(60 * self._minutes / seconds, 1))
            self._bar.total = min(self._steps, expected)
        self._bar.update()

    def write(self, row: dict[str, float]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        for name in row.keys() - {"step"}:
            self._board.add_scalar(name, row[name], row["step"])
        now, before = self._progress, self._previous
        rate = (now.examples - before.examples) / (now.seconds - before.seconds)
        self._previous = replace(now)
        self._bar.set_postfix_str(f"{rate:.0f} examples/s, loss {row['loss']:.3f}", refresh=False)
        if "valid_loss" in row:
            self._bar.write(
                f"step {row['step']}: validation loss {row['valid_loss']:.3f}", sys.stderr
            )
