"""Reading a pretrained model, and what is said when that cannot be done."""

import http.server
import json
import shutil
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import load_file, save_file

from dialogue_jax.pretrained.t5 import T5
from dialogue_jax.training import checks
from tests.runs import free_port, training


@pytest.fixture
def copy(t5_folder, tmp_path):
    return shutil.copytree(t5_folder, tmp_path / "t5")


@pytest.fixture
def refusal(cli, own_file, tmp_path):
    """The last line that `train` prints as it fails."""

    def train(model, config="bctce:custom,pretrained", **changes):
        changes = {"data.source": own_file, "model.pretrained": model} | changes
        status, output, errors = cli(*training(tmp_path / "run", changes, config))
        assert (status, output) == (1, "")
        return errors.splitlines()[-1]

    return train


def change_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps(config))


def test_an_mt5_in_shards_of_bfloat16_is_read(t5_folder, copy):
    change_config(copy, model_type="mt5", feed_forward_proj=None, tie_word_embeddings=None)
    tensors = list(load_file(copy / "model.safetensors").items())
    (copy / "model.safetensors").unlink()
    for shard in (1, 2):
        part = {name: x.astype(jnp.bfloat16) for name, x in tensors[shard - 1 :: 2]}
        save_file(part, copy / f"model-0000{shard}-of-00002.safetensors")
    ours, whole = T5(str(copy)).params(), T5(str(t5_folder)).params()
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=0.01), ours, whole)


@pytest.mark.parametrize("name", ["config.json", "spiece.model", "model.safetensors"])
def test_a_half_downloaded_file_is_named(name, copy, refusal):
    content = (copy / name).read_bytes()
    (copy / name).write_bytes(content[: len(content) // 2])
    assert f"{name} is damaged or cut short" in refusal(copy)


def test_another_kind_of_model_is_refused(copy, refusal):
    change_config(copy, model_type="bert")
    assert "is not a T5: its model_type is 'bert'" in refusal(copy)


def test_a_missing_folder_is_not_looked_for_on_the_hub(tmp_path, refusal):
    assert refusal(tmp_path / "absent").endswith("absent: no such folder")


class EmptyHub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    def log_message(self, *_):
        pass


def test_a_mistyped_name_is_told_from_no_network(refusal, monkeypatch, tmp_path):
    port = free_port()
    monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    assert "cannot download someone/t6" in refusal("someone/t6")
    with http.server.HTTPServer(("127.0.0.1", port), EmptyHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        line = refusal("someone/t6")
        hub.shutdown()
    assert "'someone/t6' is neither a folder nor a model" in line


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("hat:custom,pretrained", "hat cannot start from a pretrained model; bctce and"),
        ("bctce:custom,pretrained,tuned", "has its own sizes"),
        ("bctce:custom", "needs its recipe too, as in --config=bctce:custom,pretrained"),
    ],
)
def test_a_config_that_cannot_use_it_is_refused(config, message, t5_folder, refusal):
    assert message in refusal(t5_folder, config)


def test_too_little_memory_is_found_before_training(t5_folder, refusal, monkeypatch, tmp_path):
    (tmp_path / "memory.max").write_text("100000\n")
    monkeypatch.setattr(checks, "_CONTAINER_LIMITS", [tmp_path / "memory.max"])
    assert "GB of memory, and there is 0.0 GB" in refusal(t5_folder)


def test_a_script_that_the_vocabulary_lacks_is_refused(t5_folder, refusal, tmp_path):
    chats = ({"turns": [f"你好 {n}", "很高兴认识你"], "document": "文档"} for n in range(60))
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, chats)))
    line = refusal(t5_folder, **{"data.source": tmp_path / "chats.jsonl"})
    assert "characters that the vocabulary lacks; name a multilingual model" in line
