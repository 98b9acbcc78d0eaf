"""gs:// paths, against a stand-in on loopback."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from dialogue_jax import InputError
from dialogue_jax.run import lock
from dialogue_jax.run.checkpoints import saved_steps
from tests import runs
from tests.bucket import Bucket


@pytest.fixture
def bucket(own_file):
    with Bucket() as bucket:
        bucket.put("chats.jsonl", own_file.read_bytes())
        threading.Thread(target=bucket.serve_forever, daemon=True).start()
        yield bucket
        bucket.shutdown()


def test_a_run_and_its_data_live_in_a_bucket(bucket, tmp_path):
    def run(*command, processes=1):
        shutil.rmtree(tmp_path / "dialogue-jax", ignore_errors=True)  # as on a new machine
        environment = bucket.environment | {"XDG_CACHE_HOME": str(tmp_path)}
        with runs.started(command, processes, environment=environment) as running:
            results = runs.outcomes(running)
        assert not any(status for *_, status in results), results[0][1]
        return results[0][:2]

    changes = {"data.source": "gs://pod/chats.jsonl", "data.dir": "gs://pod/prepared"}
    changes |= {"train.max_shapes": 1, "train.log_every": 1, "train.checkpoint_every": 2}
    changes |= {"model.utterance_encoder": False, "model.bichannel": False}  # fewer objects
    _, errors = run(*runs.training("gs://pod/run", changes | {"train.steps": 2}), processes=2)
    assert "Learning the vocabulary" in errors
    bucket.mark_folders()
    _, errors = run(*runs.training("gs://pod/run", changes | {"train.steps": 5}))
    assert "Resuming after step 2" in errors
    assert "Learning" not in errors
    scores, _ = run("evaluate", "--workdir=gs://pod/run", "--limit=3", "--no-meteor", "--json")
    assert json.loads(scores)["folder"].startswith("gs://pod/run/evaluations/test-step5")
    log = runs.records(bucket.objects["run/metrics.jsonl"])
    assert [row["step"] for row in log] == [1, 2, 3, 4, 5]
    kept = {name.split("/")[2] for name in bucket.objects if name.startswith("run/checkpoints/")}
    assert kept <= {"", "2", "4", "5"}
    bucket.mark_folders()
    run("export", "--workdir=gs://pod/run", f"--output={tmp_path / 'exported'}")
    assert saved_steps(tmp_path / "exported/checkpoints") == [5]


def test_the_objects_that_mark_folders_are_not_files(bucket, tmp_path):
    files = {"train.jsonl": b"a", "data/test.jsonl": b"b", "more/empty.txt": b""}
    for name, content in files.items():
        bucket.put(f"data/{name}", content)
    bucket.put("data/nothing/", b"")
    bucket.mark_folders()
    fetch = "from input_pipeline.storage.cache import local_copy\n"
    fetch += "print(local_copy('gs://pod/data'), end='')"
    environment = os.environ | bucket.environment | {"XDG_CACHE_HOME": str(tmp_path)}
    folder = subprocess.check_output([sys.executable, "-c", fetch], env=environment, text=True)
    assert runs.files_of(Path(folder)) == {Path(name): content for name, content in files.items()}


def test_a_lease_keeps_others_out_until_it_is_no_longer_renewed(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.3)
    lease = tmp_path / ".lock"
    lease.write_bytes(b"left by a process that was killed")
    with lock._leased(lease, "taken"), pytest.raises(InputError, match="taken"):
        lock._leased(lease, "taken").__enter__()
    assert not lease.exists()
