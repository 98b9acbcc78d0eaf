"""Run folders that earlier versions wrote. An archive is never remade; a new format adds one."""

import json
import tarfile
from pathlib import Path

import pytest

import dialogue_jax


@pytest.mark.parametrize("archive", sorted(Path(__file__).with_name("released").glob("*.tar.xz")))
@pytest.mark.parametrize("config", ["bctce:custom,tiny,copy", "hat:custom,tiny"])
def test_an_old_run_replies_and_scores_as_it_did_and_resumes(
    archive, config, tmp_path, monkeypatch
):
    with tarfile.open(archive) as files:
        files.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    run = config.partition(":")[0]
    then = json.loads(Path("expected.json").read_text())[run]
    assert dialogue_jax.load(run).replies(then["requests"]) == then["replies"]
    scores = dialogue_jax.evaluate(run, meteor=False)["all"]
    assert scores["perplexity"] == pytest.approx(then["perplexity"], rel=1e-4)
    longer = then["changes"] | {"data.source": "chats.jsonl", "train.steps": 201}
    assert dialogue_jax.train(dialogue_jax.get_config(config, longer), run).step == 201
