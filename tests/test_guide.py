"""The walk that reproduces a table and adds a model, run as it is written."""

import csv
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

GUIDE = Path(__file__).parents[1] / "docs/adding-a-model.md"


def install(project, folder):
    """Writes the metadata that pip would, with no need of a network for its build tools."""
    metadata = folder / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    groups = project["entry-points"].items()
    lines = [f"[{group}]\n{name} = {to}\n" for group, names in groups for name, to in names.items()]
    (metadata / "entry_points.txt").write_text("".join(lines))


def test_a_model_from_another_package_trains_replies_and_joins_a_papers_table(tmp_path):
    found = re.findall(r"```(\w+)\n(.*?)```", GUIDE.read_text(), re.S)
    blocks, script = dict(found), "".join(code for kind, code in found if kind == "sh")
    (tmp_path / "mean_hred.py").write_text(blocks["python"])
    install(tomllib.loads(blocks["toml"])["project"], tmp_path)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "PATH": path}
    output = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=environment)
    (reply,) = (json.loads(line) for line in output.splitlines() if line.startswith(b"{"))
    assert reply["reply"] == "hello there ."
    with (tmp_path / "report/scores.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "bleu4"]
    assert {"hat", "hred", "mean"} <= {row["system"] for row in rows}
    assert len({row["signature"] for row in rows if row["subset"] == "all"}) == 1
