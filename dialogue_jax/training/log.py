"""What a run reports as it goes: a progress bar, `metrics.jsonl` and TensorBoard."""

import contextlib
import json
import sys

from tensorboardX import SummaryWriter
from tqdm import tqdm

from dialogue_jax.run.folder import RunFolder, replacing


class TrainLog(contextlib.AbstractContextManager):
    def __init__(self, run: RunFolder, start: int, stop: int, batch_size: int) -> None:
        self._path = run.log
        self._forget_after(start)
        self._board = SummaryWriter(str(run.tensorboard), purge_step=start + 1)
        self._bar = tqdm(
            initial=start,
            total=stop,
            unit="step",
            smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else 30,  # a log file needs no animation
            maxinterval=60,
        )
        self._batch_size = batch_size

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        self._board.close()

    def tick(self) -> None:
        self._bar.update()

    def write(self, row: dict[str, float]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        for name in row.keys() - {"step"}:
            self._board.add_scalar(name, row[name], row["step"])
        rate = (self._bar.format_dict["rate"] or 0) * self._batch_size
        self._bar.set_postfix_str(f"{rate:.0f} examples/s, loss {row['loss']:.3f}", refresh=False)
        if "valid_loss" in row:
            self._bar.write(
                f"step {row['step']}: validation loss {row['valid_loss']:.3f}", sys.stderr
            )

    def _forget_after(self, step: int) -> None:
        """The steps since the last checkpoint will be taken again."""
        lines = self._path.read_text().splitlines(keepends=True) if self._path.exists() else []
        with replacing(self._path) as path:
            whole = (line for line in lines if line.endswith("\n"))
            path.write_text("".join(line for line in whole if json.loads(line)["step"] <= step))
