"""What a run reports as it goes: a progress bar, `metrics.jsonl` and TensorBoard."""

import contextlib
import json
import logging
import math
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar
from tqdm import tqdm

from dialogue_jax.run.folder import RunFolder
from dialogue_jax.training.progress import Progress
from input_pipeline.storage import paths

logger = logging.getLogger(__name__)


class SilentLog(contextlib.ExitStack):
    """A log that writes nothing, for every process but the first."""

    def tick(self) -> None:
        """Notes that a step has been taken."""

    def write(self, row: dict[str, float]) -> None:
        """Records the row of a logged step."""

    def publish(self) -> None:
        """Makes the log durable. It is called before a checkpoint, so as not to end before it."""


class TrainLog(SilentLog):
    """A run's log: `metrics.jsonl`, TensorBoard's events and the progress bar."""

    def __init__(self, run: RunFolder, progress: Progress, steps: int, minutes: float) -> None:
        super().__init__()
        self._run, self._progress, self._steps, self._minutes = run, progress, steps, minutes
        self._previous, start = replace(progress), progress.step
        self._local = run
        if paths.is_remote(run.path):  # a file in a bucket cannot be appended to
            self._local = RunFolder(Path(self.enter_context(tempfile.TemporaryDirectory())))
        # The steps since the checkpoint will be taken again.
        kept = "".join(json.dumps(row) + "\n" for row in run.log_rows() if row["step"] <= start)
        paths.write_whole(self._local.log, kept.encode())
        self._local.tensorboard.mkdir(exist_ok=True)
        # Not SummaryWriter: a full disk kills its thread, and the next write then waits for ever.
        self._board = EventsWriter(str(self._local.tensorboard / "events"))
        self.callback(self._board.close)
        self._note(start + 1, session_log=SessionLog(status=SessionLog.START))
        bar = tqdm(
            initial=start,
            total=steps,
            unit="step",
            smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else 30,  # a log file needs no animation
            maxinterval=60,
        )
        self._bar = self.enter_context(bar)

    def tick(self) -> None:
        if self._minutes:  # the steps that there will be time for
            step, seconds = self._progress.step, self._progress.seconds
            expected = math.ceil(step * max(60 * self._minutes / seconds, 1))
            self._bar.total = min(self._steps, expected)
        self._bar.update()

    def write(self, row: dict[str, float]) -> None:
        with self._local.log.open("a") as file:
            file.write(json.dumps(row) + "\n")
        for name in row.keys() - {"step"}:
            self._note(int(row["step"]), summary=scalar(name, row[name]))
        self._board.flush()
        now, before = self._progress, self._previous
        rate = (now.examples - before.examples) / (now.seconds - before.seconds)
        self._previous = replace(now)
        self._bar.set_postfix_str(f"{rate:.0f} examples/s, loss {row['loss']:.3f}", refresh=False)
        if "valid_loss" in row:
            self._bar.write(
                f"step {row['step']}: validation loss {row['valid_loss']:.3f}", sys.stderr
            )

    def publish(self) -> None:
        try:
            if self._local is not self._run:
                paths.copy(self._local.path, self._run.path)
        except Exception as error:  # the checkpoint matters more
            logger.warning("The logs were not uploaded this time: %s", error)

    def _note(self, step: int, **content: object) -> None:
        self._board.write_event(Event(wall_time=time.time(), step=step, **content))
