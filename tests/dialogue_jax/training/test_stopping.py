"""A run that can come to nothing is refused, and one that no longer improves ends."""

import json

import pytest

import dialogue_jax
from dialogue_jax.run.folder import RunFolder
from dialogue_jax.settings import TrainSettings
from dialogue_jax.training.progress import Progress
from tests.runs import training
from tests.support import conversations


@pytest.mark.parametrize(
    ("settings", "last_step"),
    [({}, 6), ({"warmup_steps": 5}, 7), ({"stop_after": 0}, None), ({"steps": 8}, None)],
    ids=str,
)
def test_when_a_run_stalls(settings, last_step):
    settings, progress, stalled = TrainSettings(**{"stop_after": 2} | settings), Progress(), []
    for progress.step, loss in enumerate([5, 4, 4.5, 3, 3.1, 3.2, 3.3, 3.4], 1):
        progress.note_validation(loss, settings)
        stalled += [progress.step] * progress.has_stalled(settings)
    assert min(stalled, default=None) == last_step


def test_own_data_stops_early_and_stays_stopped(own_file, tmp_path):
    changes = {"data.source": own_file, "train.batch_size": 16, "train.learning_rate": 0.0}
    changes |= {"train.warmup_steps": 0, "train.validate_every": 2}
    assert dialogue_jax.train("bctce:custom,tiny,copy", tmp_path, changes).step == 8
    assert dialogue_jax.resume(tmp_path).step == 8
    assert RunFolder(tmp_path).log_rows()[-1]["step"] == 8


def test_a_model_that_reads_documents_refuses_a_corpus_with_none(cli, tmp_path):
    source = tmp_path / "chats.jsonl"
    source.write_text("\n".join(json.dumps({"turns": x["turns"]}) for x in conversations(80)))
    status, _, errors = cli(*training(tmp_path / "run", {"data.source": source}))
    assert status == 1
    assert "has none" in errors
    assert "--config=transformer:custom,pretrained" in errors
