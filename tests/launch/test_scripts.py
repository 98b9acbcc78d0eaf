"""What holds for every launch script."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.launch.world import LAUNCH, OPTIONS, STAND_INS, TRAIN


def test_the_scripts_pass_shellcheck():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [shutil.which("shellcheck", path=path), "--external-sources", *LAUNCH.glob("*.sh")]
    assert command[0], "shellcheck is missing: install the dev extra"
    result = subprocess.run([*command, *STAND_INS.iterdir()], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("script", OPTIONS)
def test_help(world, script):
    assert world.run(script, "--help") == 0
    assert world.text("out").startswith(f"usage: launch/{script}.sh")


@pytest.mark.parametrize(
    ("script", "shown"),
    [
        ("tpu", "queued-resources delete"),
        ("xpk", "xpk workload create"),
        ("slurm", "scontrol requeue"),
        ("local", "--process-id=1"),
    ],
)
def test_a_dry_run_only_prints(world, script, shown):
    assert world.run(script, "--dry-run") == 0
    assert shown in world.text("out")
    assert "--workdir=gs://bucket/run" in world.text("out")
    assert not (world.text("calls") or world.text("submitted") or world.runs())
    assert not world.names("tmp")


@pytest.mark.parametrize(
    ("script", "options", "command", "message"),
    [
        ("tpu", [], ["train", "--workdir=runs/a"], "must be a gs:// folder"),
        ("tpu", [], [*TRAIN, "--workdir", "runs/a"], "must be a gs:// folder"),
        ("tpu", [], [*TRAIN, "--config.data.source=private.jsonl"], "would not reach the pod"),
        ("tpu", ["--accelerator-type=v9-8"], TRAIN, "needs --runtime-version"),
        ("tpu", ["--name=My_TPU"], TRAIN, "--name must be"),
        ("tpu", ["--retries=-1"], TRAIN, "--retries must be a whole number"),
        ("xpk", [], ["train"], "must be a gs:// folder"),
        ("xpk", ["--cluster"], TRAIN, "--cluster needs a value"),
        ("slurm", ["--gpus-per-node=h100"], TRAIN, "NUMBER or TYPE:NUMBER"),
        ("slurm", ["--time", "10"], TRAIN, "unexpected '10'"),
        ("local", ["--processes=0"], TRAIN, "1 or more"),
        ("local", ["--proceses=2"], TRAIN, "unknown option --proceses"),
        ("local", [], [], "give a command"),
        ("local", [], ["dialogue-jax", "train"], "give a command"),
    ],
)
def test_a_mistake_is_one_line_and_starts_nothing(world, script, options, command, message):
    assert world.run(script, *options, command=command) == 1
    [line] = world.text("err").splitlines()
    assert message in line
    assert not (world.text("calls") or world.text("submitted") or world.runs())


@pytest.mark.parametrize("script", ["tpu", "xpk", "slurm"])
def test_the_tools_refusal_of_an_option_is_shown(world, script):
    assert world.run(script, "--no-such-flag") != 0
    assert "unrecognized: --no-such-flag" in world.text("err")
    assert not world.runs()
