import json
import os
import shutil
import signal
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dialogue_jax
from dialogue_jax import InputError, registry, sizes
from dialogue_jax.config import settings_of
from dialogue_jax.run import checkpoints, trees
from dialogue_jax.run.checkpoints import Checkpoints, load_params, saved_steps
from dialogue_jax.run.folder import RunFolder
from dialogue_jax.settings import TrainSettings
from dialogue_jax.training.likelihood import unigram
from dialogue_jax.training.log import TrainLog
from dialogue_jax.training.optimizers import optimizer_of
from dialogue_jax.training.progress import Progress
from dialogue_jax.training.setup import prepare_run
from dialogue_jax.training.step import TrainStep
from input_pipeline.batching.live import live_batch
from input_pipeline.reading.conversation import Conversation
from tests import support
from tests.runs import assert_same_run, files_of, log_of

CONFIG = "transformer:custom,tiny"  # few arrays, so it is quick to compile and to save
SETTINGS = {
    "train.batch_size": 16,
    "train.steps": 20,
    "train.log_every": 1,
    "train.checkpoint_every": 7,
    "train.validate_every": 5,
    "train.patience": 1,
    "train.optimizer": "muon",  # these two have the most state to save and restore
    "train.average": 0.1,
}


@pytest.fixture(scope="module")
def train(own_file):
    def train(workdir, changes=()):
        changes = SETTINGS | {"data.source": own_file} | dict(changes)
        return dialogue_jax.train(dialogue_jax.get_config(CONFIG, changes), workdir)

    return train


@pytest.fixture(scope="module")
def whole(train, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("whole")
    train(workdir)
    return workdir


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "copy")


def at_step(monkeypatch, step, action):
    write = TrainLog.write

    def write_then_act(self, row):
        write(self, row)
        if row["step"] == step:
            action()

    monkeypatch.setattr(TrainLog, "write", write_then_act)


def test_the_log_has_each_step_once_and_the_loss_falls(whole):
    log = log_of(whole)
    assert [row["step"] for row in log] == list(range(1, 21))
    assert [row["step"] for row in log if "valid_loss" in row] == [5, 10, 15, 20]
    assert log[-1]["loss"] < log[0]["loss"]
    assert 19 * 16 <= log[-1]["examples"] <= 20 * 16
    assert list((whole / "tensorboard").glob("events.*"))


def test_a_run_that_crashes_between_checkpoints_resumes_exactly(
    train, whole, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        at_step(patch, 9, lambda: 1 / 0)
        train(tmp_path)
    assert load_params(tmp_path / "checkpoints", "latest")[0] == 7
    train(tmp_path)
    assert_same_run(tmp_path, whole)


def test_sigterm_saves_the_step_under_way(train, whole, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        at_step(patch, 2, lambda: os.kill(os.getpid(), signal.SIGTERM))
        train(tmp_path)
    assert load_params(tmp_path / "checkpoints", "best")[0] == 3
    train(tmp_path)
    assert_same_run(tmp_path, whole)


def test_a_run_ends_when_its_minutes_are_up_and_can_be_given_more(train, tmp_path):
    assert train(tmp_path, {"train.minutes": 1e-9}).step == 1
    assert "valid_loss" in log_of(tmp_path)[-1]
    assert train(tmp_path, {"train.minutes": 1e-9}).step == 1
    assert train(tmp_path, {"train.minutes": 600.0, "train.steps": 3}).step == 3


def test_other_settings_or_data_never_touch_a_run(train, whole, copy, own_file, tmp_path):
    with pytest.raises(InputError, match=r"model\.width was 64 and is now 32"):
        train(copy, {"model.width": 32})
    longer = tmp_path / "longer.jsonl"
    longer.write_text(own_file.read_text() + '{"turns": ["One", "more"]}\n')
    with pytest.raises(InputError, match=r"data\.library has changed"):
        train(copy, {"data.source": longer})
    with RunFolder(copy).claimed(), pytest.raises(InputError, match="another process"):
        train(copy)
    (copy / "config.json").unlink()
    with pytest.raises(InputError, match="holds checkpoints but no run"):
        train(copy)
    assert_same_run(copy, whole)


def test_a_train_that_trains_nothing_changes_nothing(train, copy):
    before = files_of(copy)
    assert train(copy, {"train.steps": 5, "decode.beam_size": 3}).step == 20
    assert dialogue_jax.resume(copy, {"decode.beam_size": 3}).step == 20
    assert files_of(copy) == before


def test_training_ends_by_naming_the_checkpoint_that_will_reply(copy, cli):
    best = min(log_of(copy), key=lambda row: row.get("valid_loss", np.inf))
    said = f"Kept step {best['step']} as the best, with validation loss {best['valid_loss']:.3f}"
    assert said in cli("train", f"--workdir={copy}")[1]
    (copy / "checkpoints/15/metrics/metrics").write_text('{"loss": 0.25}')
    outcome = dialogue_jax.resume(copy)
    assert (outcome.step, outcome.best_step, outcome.best_loss) == (20, 15, 0.25)


def test_a_run_that_stops_improving_ends_early_until_told_otherwise(train, tmp_path):
    changes = {"train.steps": 0, "train.learning_rate": 0.0, "train.warmup_steps": 0}
    changes |= {"train.validate_every": 1, "train.stop_after": 2, "train.average": 0.0}
    assert train(tmp_path, changes).step == 3
    assert dialogue_jax.resume(tmp_path).step == 3
    assert dialogue_jax.resume(tmp_path, {"train.stop_after": 3}).step == 4


def test_a_run_resumes_as_it_was_set_up_whatever_its_preset_says(train, copy, monkeypatch, cli):
    before, tiny = RunFolder(copy).settings(), sizes.TRANSFORMER_SIZES["tiny"]
    monkeypatch.setitem(tiny, "decode.max_length", 9)
    assert train(copy, {"train.steps": 21}).step == 21
    assert RunFolder(copy).settings().decode == before.decode

    monkeypatch.setitem(tiny, "train.learning_rate", 0.5)
    with pytest.raises(InputError, match="leave out --config"):
        train(copy)
    resume = ["train", f"--workdir={copy}", "--config.train.steps=22"]
    assert "model.width was 64" in cli(*resume, "--config.model.width=32")[2]
    assert "Trained 22 steps" in cli(*resume, "--config.decode.beam_size=2")[1]
    after = RunFolder(copy).settings()
    assert after.train.learning_rate == before.train.learning_rate
    assert after.decode == before.decode.but(beam_size=2)


def test_epochs_take_the_place_of_a_runs_saved_steps(copy):
    epoch = round(log_of(copy)[-1]["step"] / log_of(copy)[-1]["epoch"])
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        at_step(patch, 21, lambda: 1 / 0)
        dialogue_jax.resume(copy, {"train.epochs": 20 // epoch + 1})


@pytest.mark.parametrize("name", ["exp [lr=1e-3]", "a\\b", "a*"])
def test_a_path_that_orbax_would_misread_is_refused_before_training(train, tmp_path, name):
    with pytest.raises(InputError, match="cannot be written under a path with"):
        train(tmp_path / name / "run")
    assert not list(tmp_path.iterdir())


def test_no_checkpoint_is_dropped_for_one_that_cannot_be_read_back(tmp_path):
    def save(folder, step):
        with Checkpoints(folder) as saver:
            saver.save(step, {"params": {"x": jnp.full(2, step)}}, {}, -step)

    for step in (1, 2):
        save(tmp_path / "a", step)
    moved = (tmp_path / "a").rename(tmp_path / "[a]")  # Orbax writes here, but nothing readable
    with pytest.raises(InputError, match="the earlier ones are intact"):
        save(moved, 3)
    assert saved_steps(moved) == [1, 2]
    assert load_params(moved, "best")[1]["x"].tolist() == [2, 2]


def test_reading_through_a_few_arrays_at_a_time_misses_none(tmp_path, monkeypatch):
    monkeypatch.setattr(trees, "_BYTES_AT_ONCE", 4000)
    arrays = np.random.default_rng(0).random((3, 1000), np.float32)
    with Checkpoints(tmp_path) as saver:
        saver.save(1, {"params": dict(zip("abc", map(jnp.asarray, arrays), strict=True))}, {}, None)
    largest = max(tmp_path.glob("1/params/*/d/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:3000])
    with pytest.raises(InputError, match="is damaged"):
        checkpoints.copy_params(tmp_path, "best", tmp_path / "copy")


def test_a_loss_that_is_not_finite_is_never_saved(train, copy, monkeypatch):
    monkeypatch.setattr(Progress, "learning_rate", lambda *_: float("nan"))
    with pytest.raises(InputError, match="not finite"):
        train(copy, {"train.steps": 30})
    step, params = load_params(copy / "checkpoints", "latest")
    assert step == 20
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(params))


def damage(folder):
    for path in folder.rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:10])


@pytest.mark.parametrize("part", ["", "optimizer", "metrics"])
def test_a_damaged_checkpoint_is_named_set_aside_and_made_again(train, whole, copy, part, caplog):
    damage(copy / "checkpoints/20" / part)
    assert dialogue_jax.load(copy, "latest").step == (20 if part else 15)
    train(copy)
    assert "checkpoints/20 is damaged" in caplog.text
    assert len(list(copy.glob("damaged-20-*/params"))) == 1
    assert_same_run(copy, whole)


def test_an_older_damaged_checkpoint_is_set_aside_before_it_can_stop_a_save(train, copy):
    damage(copy / "checkpoints/15")
    assert train(copy, {"train.steps": 21}).step == 21
    assert len(list(copy.glob("damaged-15-*"))) == 1


def test_a_run_with_no_readable_checkpoint_is_left_as_it_is(train, copy):
    damage(copy / "checkpoints")
    for use in (dialogue_jax.load, train):
        with pytest.raises(InputError, match=r"checkpoints/20 is damaged .* no other"):
            use(copy)
    assert (copy / "checkpoints/20").exists()


def test_a_run_starts_from_anothers_weights_and_tokenizer(train, whole, copy, tmp_path):
    other = tmp_path / "other.jsonl"
    other.write_text("".join(json.dumps(x) + "\n" for x in support.conversations(200, seed=1)))
    changes = {"init_from": copy, "data.source": other, "train.steps": 1}
    with pytest.raises(InputError, match=r"another kind of model .*width was 64 and is now 32"):
        train(tmp_path / "tuned", changes | {"model.width": 32})
    train(tmp_path / "tuned", changes)
    shutil.rmtree(copy)
    assert train(tmp_path / "tuned", changes | {"train.steps": 2}).step == 2
    assert log_of(tmp_path / "tuned")[0]["loss"] < log_of(whole)[15]["loss"]
    tokenizers = [(run / "tokenizer.model").read_bytes() for run in (whole, tmp_path / "tuned")]
    assert tokenizers[0] == tokenizers[1]


def test_a_model_that_knows_only_lower_case_is_tuned_on_lower_case(copy, own_file, tmp_path):
    config = copy / "config.json"
    config.write_text(config.read_text().replace('"corpus": "custom"', '"corpus": "cmu_dog"'))
    tuning = dialogue_jax.get_config(CONFIG, {"init_from": copy, "data.source": own_file})
    prepared = prepare_run(settings_of(tuning), RunFolder(tmp_path / "tuned"))
    for examples in (
        prepared.train,
        prepared.preprocessor.requests([Conversation.of(["I like it"])]),
    ):
        assert examples.split.text(examples.history[0, 0]).startswith("i like")


def test_the_best_checkpoint_outlives_later_ones(tmp_path):
    for step, loss in enumerate([3.0, 1.0, None, 2.0, None, 4.0], 1):
        with Checkpoints(tmp_path) as saver:
            saver.save(step, {"params": {"x": jnp.full(2, step)}}, {}, loss)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["2", "5", "6"]
    assert load_params(tmp_path, "best")[1]["x"].tolist() == [2, 2]


def test_the_rate_warms_up_decays_and_halves_on_a_plateau():
    settings = TrainSettings(learning_rate=1.0, warmup_steps=4)
    assert [Progress(step).learning_rate(settings) for step in (0, 3, 15)] == [0.25, 1, 0.5]
    progress, rates = Progress(), []
    for loss in (3, 3, 2, 2.5, 2.1, 2.2, 2.2):
        progress.note_validation(loss, TrainSettings(patience=2))
        rates.append(progress.learning_rate(TrainSettings(learning_rate=1.0)))
    assert rates == [1, 1, 1, 1, 0.5, 0.5, 0.25]


def test_a_recurrent_model_starts_from_the_frequencies_of_the_pieces():
    model, examples = support.small_model("seq"), support.examples_of([([[4], [5] * 7], [])] * 30)
    step, batch = TrainStep(model, TrainSettings(), jnp.float32), support.one_batch(model, examples)
    params = step.initial_state(batch, unigram(examples, support.VOCAB)).params
    assert -support.log_probs(model, params, batch)[0].mean() < 1 < np.log(support.VOCAB)


def test_micro_batches_weigh_every_token_the_same():
    model, examples = support.small_model("bctce", dropout=0.0), support.random_examples()
    step, batch = TrainStep(model, TrainSettings(), jnp.float32), support.one_batch(model, examples)
    params = step.initial_state(batch).params
    parts = [support.one_batch(model, examples[rows]) for rows in (np.s_[:3], np.s_[3:])]
    sums = step.sums(params, parts, 0)
    plain = jax.jit(jax.grad(lambda p: -model.apply({"params": p}, batch).sum()))(params)
    assert sums.tokens.sum() == batch.reply.real.sum()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a[0], b, atol=1e-4), sums.gradient, plain)


def test_each_gradient_is_divided_by_the_tokens_of_an_average_step(train, tmp_path, monkeypatch):
    plain, norms, tokens = TrainStep.sums, [], []

    def noted(*arguments):
        sums = plain(*arguments)
        norms.append(np.linalg.norm(np.concatenate(jax.tree.leaves(sums.gradient), axis=None)))
        tokens.append(sums.tokens.item())
        return sums

    monkeypatch.setattr(TrainStep, "sums", noted)
    rarely = {"train.checkpoint_every": 1000, "train.validate_every": 1000}
    train(tmp_path, {"train.steps": 0, "train.epochs": 1} | rarely)
    logged = [row["gradient_norm"] for row in log_of(tmp_path)]
    assert len(set(tokens)) > 1
    np.testing.assert_allclose(logged, np.array(norms) / np.mean(tokens), rtol=1e-3)


def test_the_average_weighs_late_steps_most_and_leaves_training_as_it_was():
    model, examples = support.small_model("hred"), support.random_examples()
    batch = support.one_batch(model, examples)

    def states(average):
        step = TrainStep(model, TrainSettings(average=average), jnp.float32)
        state = step.initial_state(batch)
        for number in range(4):
            state, _ = step(state, [batch], number, 1e-2)
            yield jax.tree.map(np.array, state)

    plain, (*_, last) = [state.params for state in states(0.0)], states(0.5)
    expected = jax.tree.map(lambda *x: np.average(x, axis=0, weights=[1, 2, 3, 4]), *plain)
    close = partial(np.testing.assert_allclose, atol=1e-5)
    jax.tree.map(close, (last.params, last.newest), (expected, plain[-1]))


def test_muon_evens_out_the_hidden_matrices_alone():
    gradient = np.diag(np.float32([8, 4, 2, 1])) + 0.01
    layers = {"hidden": "kernel", "vocab_out": "kernel", "embed": "embedding"}
    gradients = {layer: {name: gradient} for layer, name in layers.items()}
    optimizer = optimizer_of(TrainSettings(optimizer="muon"))
    direction, _ = optimizer.update(gradients, optimizer.init(gradients), gradients)
    np.testing.assert_allclose(direction["hidden"]["kernel"], 0.4 * np.eye(4), atol=0.15)
    for layer in ("vocab_out", "embed"):  # Adam's first step goes by the sign alone
        step = direction[layer][layers[layer]]
        np.testing.assert_allclose(step / abs(step).max(), 1, atol=1e-3)


def test_decoupled_decay_goes_round_the_optimiser_and_spares_vectors():
    params = {"kernel": np.float32([[1, -2], [3, 4]]), "bias": np.float32([5, 6])}
    optimizer, ones = (
        optimizer_of(TrainSettings(decoupled_decay=0.5)),
        jax.tree.map(np.ones_like, params),
    )
    direction, _ = optimizer.update(ones, optimizer.init(params), params)
    np.testing.assert_allclose(direction["kernel"], 1 + 0.5 * params["kernel"], atol=1e-4)
    np.testing.assert_allclose(direction["bias"], 1, atol=1e-4)


@pytest.mark.parametrize("name", ["bctce", "hat"])
def test_the_step_at_the_papers_size_lowers_for_accelerators(name, monkeypatch):
    settings = settings_of(f"{name}:demo")
    model = registry.build_model(settings.model, settings.data.vocab_size)
    limits = {"history_turns": settings.data.history_turns, "turn_tokens": 50}
    examples = support.examples_of([([[5] * 50] * 11, [6] * 640)], document_tokens=640, **limits)
    batch = live_batch(examples[:1], (*model.reads, "reply"))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # the layers' choice of form
    step = TrainStep(model, settings.train, jnp.bfloat16)
    state = jax.eval_shape(step.initial_state, batch)
    whole_step = jax.jit(lambda state, batch: step(state, [batch], 0, 1e-4))
    exported = jax.export.export(whole_step, platforms=["tpu", "cuda"])(state, batch)
    assert exported.platforms == ("tpu", "cuda")
    assert "bf16" in exported.mlir_module()
