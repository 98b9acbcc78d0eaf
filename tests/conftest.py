import gc
import json
import os
import shutil
from functools import partial
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

from input_pipeline.storage.cache import cached
from tests import tiny_t5
from tests.support import conversations

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Makes compiling cheap, since the models here are so small that it is most of the time."""
    options = {
        "jax_disable_most_optimizations": True,
        "jax_compilation_cache_dir": str(config.rootpath / ".pytest_cache/d/compiled"),
        "jax_compilation_cache_max_size": 2**30,  # with a limit, JAX locks it for each process
        "jax_persistent_cache_min_compile_time_secs": 0.2,
    }
    for name, value in options.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)
    gc.set_threshold(100_000)  # tracing makes many objects, and JAX's caches keep them


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Prepared data stays out of the user's cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def corpora():
    if "DIALOGUE_JAX_CORPORA" not in os.environ:
        pytest.skip("DIALOGUE_JAX_CORPORA names no folder of real corpora")
    return Path(os.environ["DIALOGUE_JAX_CORPORA"])


@pytest.fixture(scope="session")
def own_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "chats.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in conversations(300)))
    return path


@pytest.fixture(scope="session")
def t5_folder(tmp_path_factory):
    return tiny_t5.write(tmp_path_factory.mktemp("t5"))


@pytest.fixture(scope="session")
def trained(own_file, tmp_path_factory, private_cache):
    """Gives a run folder for "bctce" or "hat", trained through the command line and then moved."""
    from dialogue_jax.cli.main import main

    root = tmp_path_factory.getbasetemp()
    shared = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root  # one worker trains

    def train(model, workdir):
        options = "tiny,copy" if model == "bctce" else "tiny"
        arguments = [f"--config={model}:custom,{options}", f"--workdir={workdir}"]
        arguments += [f"--config.data.source={own_file}", "--config.train.steps=300"]
        assert main(["train", *arguments, "--config.train.batch_size=16"]) == 0

    def folder(model):
        if not (root / model).exists():
            shutil.copytree(
                cached(shared / f"trained-{model}", partial(train, model)), root / model
            )
        return root / model

    return folder


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its status, output and errors."""
    from dialogue_jax.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
