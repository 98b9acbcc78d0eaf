"""A run's exported folder, which can reply and holds nothing else."""

import json
import shutil

import numpy as np
import pytest

import dialogue_jax
from input_pipeline.passages.listwise import fit_network
from input_pipeline.passages.ranker import Ranker
from tests import runs, support


@pytest.fixture(scope="module", params=["bctce", "hat"])
def pair(request, trained, tmp_path_factory):
    """A run, and its export."""
    output = tmp_path_factory.mktemp("exported") / "model"
    dialogue_jax.export(trained(request.param), output)
    return trained(request.param), output


def test_an_export_replies_as_its_run_does(pair):
    requests = [x | {"turns": x["turns"][:-1]} for x in support.conversations(4, seed=1)]
    run, exported = map(dialogue_jax.load, pair)
    assert exported.step == run.step
    assert exported.replies(requests) == run.replies(requests)


def test_an_export_holds_no_data_paths_logs_or_optimiser(pair, own_file):
    _, output = pair
    names = {path.name for path in output.iterdir()}
    assert names - {"topics.npz"} == {"config.json", "tokenizer.model", "checkpoints"}
    assert [path.name for path in output.glob("checkpoints/*/*") if path.is_dir()] == ["params"]
    content = b"".join(runs.files_of(output).values())
    assert own_file.name.encode() not in content
    assert str(own_file.parent.parent).encode() not in content
    assert json.loads(own_file.read_text().splitlines()[0])["turns"][0].encode() not in content


def test_an_export_keeps_the_ranker(trained, tmp_path):
    run = shutil.copytree(trained("bctce"), tmp_path / "run")
    network = fit_network([np.eye(2, dtype="f")] * 4, [np.array([1.0, 0])] * 4, 0)
    (run / "ranker.safetensors").write_bytes(ranker := Ranker(network, {"apple": 0.5}).to_bytes())
    dialogue_jax.export(run, tmp_path / "model")
    assert (tmp_path / "model/ranker.safetensors").read_bytes() == ranker


def test_an_export_overwrites_nothing_and_cannot_be_resumed(pair, cli, tmp_path):
    run, output = pair
    before = runs.files_of(output)
    (tmp_path / "file").write_text("mine")
    for taken in (output, tmp_path / "file"):
        assert "use another --output" in cli("export", f"--workdir={run}", f"--output={taken}")[2]
    for command in (["train", f"--workdir={output}"], runs.training(output, {})):
        status, _, error = cli(*command)
        assert status == 1 and "exported without the optimiser's state" in error
    assert runs.files_of(output) == before


def test_a_run_with_no_checkpoint_exports_nothing(trained, tmp_path):
    run = shutil.copytree(trained("hat"), tmp_path / "run")
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(dialogue_jax.InputError, match="no checkpoint yet"):
        dialogue_jax.export(run, tmp_path / "model")
    assert not (tmp_path / "model").exists()
