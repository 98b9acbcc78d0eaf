"""Real processes that are killed, or run out of disk. KILLS=50 makes the long trial."""

import os
import random
import resource
import shutil
import time

import pytest

import dialogue_jax
from dialogue_jax.run.folder import RunFolder
from tests import runs

KILLS = int(os.environ.get("KILLS", 4))
CONFIG = "transformer:custom,tiny"
# As users have it. The other tests switch XLA's optimisations off.
OPTIMISED = {"environment": {"JAX_DISABLE_MOST_OPTIMIZATIONS": "0"}}


@pytest.fixture(scope="module")
def training(own_file):
    changes = {"data.source": own_file, "train.batch_size": 16, "train.max_shapes": 1}
    changes |= {"train.steps": 10 * KILLS, "train.log_every": 2, "train.patience": 1}
    changes |= {"train.checkpoint_every": 3, "train.validate_every": 10}
    return lambda folder, more=(): runs.training(
        folder / "run", changes | {"data.dir": folder / "data"} | dict(more), CONFIG
    )


@pytest.fixture(scope="module")
def undisturbed(training, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    runs.run(training(folder), **OPTIMISED)
    return folder


def test_a_run_that_is_killed_at_any_moment_ends_bit_for_bit_the_same(
    training, undisturbed, tmp_path
):
    generator, run = random.Random(0), RunFolder(tmp_path / "run")

    def written():
        return set(run.checkpoints.glob("*-tmp")), len(run.log_rows())

    for kill in range(KILLS):
        before, moment = written(), ("preparing", "saving", "training", "saving")[kill % 4]
        if moment == "preparing":
            shutil.rmtree(tmp_path / "data", ignore_errors=True)
        has_begun = {
            "preparing": lambda: any(tmp_path.glob("data/*/*.partial")),
            "saving": lambda before=before: written()[0] - before[0],
            "training": lambda before=before: written()[1] > before[1],
        }
        with runs.started(training(tmp_path), **OPTIMISED) as running:
            runs.wait_until(has_begun[moment], running)
            time.sleep(generator.uniform(0, 0.6))
            assert running[0].poll() is None, running[0].communicate()
    runs.run(training(tmp_path), **OPTIMISED)
    runs.assert_same_run(run.path, undisturbed / "run")


def test_a_checkpoint_that_does_not_fit_is_named_and_the_last_one_loads(
    training, undisturbed, tmp_path
):
    shutil.copytree(undisturbed, tmp_path, dirs_exist_ok=True)
    command = training(tmp_path, {"train.steps": 10 * KILLS + 5})
    with runs.started(command, **OPTIMISED) as running:
        rows = len(RunFolder(tmp_path / "run").log_rows())
        runs.wait_until(lambda: len(list(tmp_path.glob("run/tensorboard/*"))) > 1, running)
        resource.prlimit(running[0].pid, resource.RLIMIT_FSIZE, (300 * rows + 10_000,) * 2)
        ((_, errors, status),) = runs.outcomes(running)
    assert status == 1
    assert "Traceback" not in errors
    assert "cannot write a checkpoint" in errors
    assert "File too large" in errors
    assert dialogue_jax.load(tmp_path / "run", "latest").step == 10 * KILLS
