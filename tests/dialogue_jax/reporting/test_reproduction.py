"""`reproduce`, and the report that it ends with."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest

import dialogue_jax
from dialogue_jax import InputError
from tests import runs, support

MARKUP = "<script>alert(1)</script>"
NAME = "=1+1 <b>&_$%"


@pytest.fixture(scope="module")
def reproduce(tmp_path_factory):
    source = tmp_path_factory.mktemp("marked") / "chats.jsonl"
    records = (x | {"document": x["document"] + MARKUP} for x in support.conversations(100))
    source.write_text("\n".join(map(json.dumps, records)))

    def reproduce(workdir, steps=4, **options):
        defaults = {"corpora": [f"custom={source}"], "rows": ["vhred", "hred"], "seeds": [1, 2]}
        overrides = {"train.steps": steps, "train.log_every": 2, "model.latent": 4}
        overrides |= {"decode.max_length": 6}
        options = defaults | {"size": "tiny", "meteor": False, "overrides": overrides} | options
        return dialogue_jax.reproduce("hat", workdir, **options)

    return reproduce


@pytest.fixture(scope="module")
def made(reproduce, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("made")
    assert not reproduce(workdir)["failed"]
    return workdir


@pytest.fixture
def copy(made, tmp_path):
    return shutil.copytree(made, tmp_path / "copy")


def scores_of(folder):
    rows = csv.DictReader((folder / "scores.csv").read_text().splitlines())
    return {(x["kind"], x["system"], x["metric"]): x for x in rows if x["subset"] == "all"}


def test_seeds_are_averaged_and_set_against_the_first_model(made):
    def perplexities(row):
        paths = made.glob(f"custom/{row}/seed-*/evaluations/*/scores.json")
        return [json.loads(path.read_text())["all"]["perplexity"] for path in paths]

    scores, ours, main = scores_of(made / "report"), perplexities("vhred"), perplexities("hred")
    row = scores["ours", "vhred", "perplexity"]
    assert (row["seeds"], len(set(ours))) == ("2", 2)
    assert float(row["score"]) == pytest.approx(sum(ours) / 2)
    assert float(row["difference"]) == pytest.approx((sum(ours) - sum(main)) / 2)
    assert ("floor", "echo", "bleu1") in scores


def test_a_report_takes_columns_and_a_baseline_and_shows_the_spread_of_seeds(made, tmp_path, cli):
    command = ["report", made / "custom", f"--output={tmp_path}", "--columns=f1,perplexity"]
    assert cli(*command, "--baseline=vhred")[0] == 0
    row, latex = scores_of(tmp_path)["ours", "hred", "perplexity"], tmp_path / "tables.tex"
    assert " & F1 & Perplexity \\\\" in latex.read_text()
    assert "Differences from vhred" in latex.read_text() and row["difference"]
    spread = f"{float(row['score']):.2f} $\\pm$ {float(row['seed_deviation']):.2f}"
    assert spread in latex.read_text()

    assert cli(*command, "--baseline=quote")[0] == 0
    scores = scores_of(tmp_path)
    ours, floor = scores["ours", "hred", "f1"], scores["floor", "quote", "f1"]
    assert float(ours["difference"]) == pytest.approx(float(ours["score"]) - float(floor["score"]))
    assert "did you mean 'hred'" in cli(*command, "--baseline=hredd")[2]
    assert "did you mean 'chrf'" in cli(*command[:3], "--columns=chrg")[2]
    assert "has a score for meteor" in cli(*command[:3], "--columns=meteor")[2]


def test_finished_rows_are_left_as_they_are(reproduce, copy):
    before = runs.files_of(copy / "custom")
    assert len(reproduce(copy, seeds=[1])["finished"]) == 2
    assert runs.files_of(copy / "custom") == before


@pytest.mark.parametrize("lost", ["evaluations", "checkpoints"])
def test_a_row_is_finished_only_if_its_run_is(reproduce, copy, lost):
    run = copy / "custom/hred/seed-1"
    shutil.rmtree(run / lost)
    reproduce(copy, seeds=[1])
    assert dialogue_jax.load(run).step == 4
    assert "| 4 (best, float32), 4 (best, float32) |" in (copy / "report/tables.md").read_text()
    assert scores_of(copy / "report")["ours", "hred", "bleu1"]["seeds"] == "2"


def test_a_report_shows_current_scores_or_calls_them_stale(copy):
    def shown():
        dialogue_jax.report([run], copy / "out")
        return (copy / "out/tables.md").read_text()

    run = copy / "custom/hred/seed-1"
    dialogue_jax.resume(run, {"train.steps": 6})
    assert "| hred (stale) |" in shown() and "4 (stale, " in shown()
    assert ("ours", "hred (stale)", "bleu1") in scores_of(copy / "out")

    (run / "checkpoints/4/metrics/metrics").write_text('{"loss": 0}')
    assert "stale" not in shown() and "4 (best, " in shown()
    dialogue_jax.evaluate(run, checkpoint="latest", meteor=False)
    assert "stale" not in shown() and "6 (latest, " in shown()


def test_a_row_goes_on_from_its_checkpoint_past_a_failure_and_an_absent_corpus(reproduce, copy):
    shutil.rmtree(copy / "custom/vhred/seed-1")
    (copy / "custom/vhred/seed-1").write_text("in the way")
    log = copy / "custom/hred/seed-1/metrics.jsonl"
    before, source = log.read_text(), dialogue_jax.load(log.parent).settings.data.source
    corpora = [f"dailydialog={copy / 'absent.zip'}", f"custom={source}"]
    outcome = reproduce(copy, steps=6, seeds=[1], corpora=corpora)
    assert list(outcome["failed"]) == ["dailydialog", "custom/vhred/seed-1"]
    assert "absent.zip: no such file" in outcome["failed"]["dailydialog"]
    assert outcome["finished"] == [str(log.parent)]
    assert json.loads(log.read_text().removeprefix(before))["step"] == 6


@pytest.fixture
def twins(made, tmp_path):
    """Two runs with the same replies. Their budgets differ, so they are not seeds of one system."""
    for name, steps in (("first", 4), (NAME, 5)):
        run = shutil.copytree(made / "custom/hred/seed-1", tmp_path / "twins" / name)
        record = json.loads((run / "config.json").read_text())
        record["config"]["train"]["steps"] = steps
        (run / "config.json").write_text(json.dumps(record))
    return [tmp_path / "twins" / name for name in ("first", NAME)]


def test_the_test_is_paired(twins, tmp_path):
    dialogue_jax.report(twins, tmp_path / "out")
    row = scores_of(tmp_path / "out")["ours", f"'{NAME}", "perplexity"]
    assert float(row["low"]) < float(row["high"])
    assert [float(row[key]) for key in ("difference_low", "difference_high", "p")] == [0, 0, 1]


def test_the_users_text_stays_text_and_the_page_loads_nothing(twins, tmp_path):
    page = dialogue_jax.report(twins, tmp_path / "out").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "=1+1 &lt;b&gt;" in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}
    assert r"=1+1 \<b\>\&\_\$%" in (tmp_path / "out/tables.md").read_text()
    assert r"\textgreater{}\&\_\$\%" in (tmp_path / "out/tables.tex").read_text()


def test_scores_with_other_signatures_are_kept_apart(twins, tmp_path):
    dialogue_jax.evaluate(twins[0], limit=3, meteor=False)
    dialogue_jax.report(twins, tmp_path / "out")
    together, apart = re.split("^# ", (tmp_path / "out/tables.md").read_text(), flags=re.M)[1:]
    assert "Differences from first" in together
    assert "All 3 examples" in apart and "Differences" not in apart


def test_runs_with_different_clean_examples_are_not_compared_on_them(twins, tmp_path):
    for run, clean in zip(twins, (1, 2), strict=True):
        (path,) = run.glob("evaluations/*/scores.json")
        result = json.loads(path.read_text())
        result["clean"] |= {"examples": clean, "signature": f"subset:clean@{clean}"}
        path.write_text(json.dumps(result))
        shutil.copy(path.with_name("resamples-all.npz"), path.with_name("resamples-clean.npz"))
    page = dialogue_jax.report(twins, tmp_path / "out").read_text()
    assert "share no clean subset" in page and "clean examples" not in page


def test_a_published_row_stands_under_ours(twins, tmp_path):
    (path,) = twins[0].glob("evaluations/*/scores.json")
    published = {"scores": {"perplexity": 33.83, "bleu3": 5.21}, "not_comparable": ["perplexity"]}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"published": published}))
    dialogue_jax.report(twins[:1], tmp_path / "out")
    lines = (tmp_path / "out/tables.md").read_text()
    assert re.search(r"^\| hred .*\n\| published \| 33.83\\\* \|  \|  \| 5.21 \|", lines, re.M)
    assert scores_of(tmp_path / "out")["published", "hred", "perplexity"]["comparable"] == "no"


def test_a_report_overwrites_only_a_report(made, tmp_path, cli):
    Path(tmp_path, "index.html").write_text("mine")
    with pytest.raises(InputError, match="not from an earlier report"):
        dialogue_jax.report([made], tmp_path)
    assert Path(tmp_path, "index.html").read_text() == "mine"
    assert cli("report", made, f"--output={made / 'report'}")[0] == 0
