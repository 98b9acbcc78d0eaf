import csv
import json

import pytest

from dialogue_jax import InputError
from dialogue_jax.judging.export import write_sheets
from dialogue_jax.judging.score import format_judgement, score_sheets
from dialogue_jax.metrics.scores import Reference

SYSTEMS = {"runs/good": ["good café", "good one", "good two"], "runs/bad": ["=1+1", "-5", "007"]}
REFERENCES = [Reference("", n, "@document", ["+first", "second"]) for n in range(3)]


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def graded(folder, rater, grade, encoding="utf-8", separator=","):
    """Fills a sheet, sorts it, and saves it as a spreadsheet might."""
    header, *rows = read(folder / "sheets" / f"rater{rater}.csv")
    rows = [[*row[:4], *[grade(row[3])] * (len(header) - 4)] for row in sorted(rows)]
    with (folder / f"{rater}.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows(
            [["My grades"], map(str.title, header), *rows, []]
        )
    return folder / f"{rater}.csv"


def test_sheets_are_blind_shuffled_and_hold_no_formula(tmp_path):
    write_sheets(SYSTEMS, REFERENCES, "bctce", tmp_path, raters=2)
    first, second = (read(tmp_path / "sheets" / f"rater{n}.csv")[1:] for n in (1, 2))
    assert first != second and sorted(first) == sorted(second)
    assert not any("runs/" in path.read_text() for path in (tmp_path / "sheets").iterdir())
    assert all(cell[0].isalpha() or cell[0] == "'" for row in first for cell in row[:4])


@pytest.mark.parametrize(("paper", "shown"), [("hat", "88.9%"), ("bctce", "1.89")])
def test_grades_survive_a_trip_through_spreadsheets(paper, shown, tmp_path):
    write_sheets(SYSTEMS, REFERENCES, paper, tmp_path, raters=3)
    sheets = [
        graded(tmp_path, 1, lambda reply: "2" if "good" in reply else "0", "cp1252", ";"),
        graded(tmp_path, 2, lambda reply: "2,0" if "good" in reply else "0.0", "utf-16", "\t"),
        graded(
            tmp_path, 3, lambda reply: "1" if "one" in reply else "+2" if "good" in reply else "0"
        ),
    ]
    result = score_sheets(tmp_path / "key.json", sheets)
    good, bad = (next(iter(result["runs"][run].values())) for run in SYSTEMS)
    assert (good["mean"], bad["mean"]) == (pytest.approx(17 / 9), 0)
    assert good["kappa"] == pytest.approx((7 / 9 - 65 / 81) / (1 - 65 / 81))
    assert shown in format_judgement(result)


@pytest.mark.parametrize("grade", ["", "3", "1.5"])
def test_a_missing_or_wrong_grade_is_refused_with_its_line(grade, tmp_path):
    write_sheets(SYSTEMS, REFERENCES, "hat", tmp_path, raters=1)
    with pytest.raises(InputError, match=r"1\.csv, line 3: score must be 0, 1 or 2"):
        score_sheets(tmp_path / "key.json", [graded(tmp_path, 1, lambda _: grade)])


def test_export_and_score_across_runs(trained, cli, tmp_path):
    runs = [str(trained(model)) for model in ("bctce", "hat")]
    export = ["judge", "export", *runs, "--paper=hat", f"--output={tmp_path}", "--samples=3"]
    assert cli(*export)[0] == 0
    sheets = [graded(tmp_path, rater, lambda _: "1") for rater in (1, 2)]
    result = json.loads(
        cli("judge", "score", *sheets, f"--key={tmp_path / 'key.json'}", "--json")[1]
    )
    assert {
        run: grades["score"]["mean"] for run, grades in result["runs"].items()
    } == dict.fromkeys(runs, 1)
    assert "may hold ratings" in cli(*export)[2]
