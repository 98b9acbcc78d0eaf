"""What a user waits for at the command line. Options that it does not know go to `train`."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest import mock

COMMAND = [sys.executable, "-m", "dialogue_jax"]


def seconds(*arguments: object, **options: object) -> float:
    started = time.perf_counter()
    subprocess.run([*COMMAND, *map(str, arguments)], check=True, capture_output=True, **options)
    return time.perf_counter() - started


def first_step(config: list[str], run: Path) -> float:
    """The seconds until the first training step, on prepared data with nothing compiled."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(run / "compiled")}
    command = [*COMMAND, "train", *config, f"--workdir={run}", "--config.train.log_every=1"]
    started, log = time.perf_counter(), run / "metrics.jsonl"
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (log.exists() and log.stat().st_size):
            time.sleep(0.05)
        process.terminate()
        return time.perf_counter() - started


def evaluation(run: Path) -> tuple[float, float]:
    """The seconds of an evaluation from the imports on, and the share of them in the model."""
    started, spent = time.perf_counter(), []
    from dialogue_jax.decoding.writer import Writer
    from dialogue_jax.evaluation.evaluate import evaluate
    from dialogue_jax.training.likelihood import Likelihood

    def timing(method):
        def timed(*arguments):
            before, result = time.perf_counter(), method(*arguments)
            spent.append(time.perf_counter() - before)
            return result

        return timed

    with contextlib.ExitStack() as stack:
        for kind, name in ((Writer, "__call__"), (Likelihood, "losses")):
            stack.enter_context(mock.patch.object(kind, name, timing(getattr(kind, name))))
        evaluate(run, meteor=False)
    total = time.perf_counter() - started
    return total, sum(spent) / total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trained", type=Path, help="a run, to time chat and evaluate with")
    args, config = parser.parse_known_args()
    print(f"--help: {median(seconds('--help') for _ in range(3)):.2f} s")
    if config:
        seconds("data", *config)
        with tempfile.TemporaryDirectory() as folder:
            print(f"first training step: {first_step(config, Path(folder)):.0f} s")
    if args.trained:
        _, *warm = (seconds("chat", f"--workdir={args.trained}", input=b"hi\n") for _ in range(4))
        print(f"first chat reply: {median(warm):.1f} s")
        print("evaluate: {:.0f} s, {:.0%} of it in the model".format(*evaluation(args.trained)))


if __name__ == "__main__":
    main()
