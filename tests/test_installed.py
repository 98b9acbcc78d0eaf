"""The manual's commands, run on a built wheel in a folder that has a `configs` of its own."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from dialogue_jax.cli.arguments import parse
from dialogue_jax.config import get_config
from tests.support import conversations

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text().replace("\\\n", ""), re.S)


def commands(page):
    lines = "\n".join(blocks(page, "sh")).splitlines()
    return [line for line in lines if line.startswith("dialogue-jax ")]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    unbuilt = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, ignore=unbuilt, dirs_exist_ok=True)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    return site


def test_the_wheel_has_every_file_of_its_packages_and_takes_none_of_the_users_names(installed):
    packages = {path.name for path in installed.iterdir() if path.suffix != ".dist-info"}
    assert packages == {
        "bctce_jax",
        "hat_jax",
        "dialogue_jax",
        "dialogue_jax_configs",
        "input_pipeline",
    }
    for package in packages:
        folders = (ROOT / package.removeprefix("dialogue_jax_"), installed / package)
        ours, packed = (
            {x.relative_to(f) for x in f.rglob("*.*") if x.suffix != ".pyc"} for f in folders
        )
        assert packed == ours


def test_the_readmes_path_works_from_the_wheel(installed, t5_folder, tmp_path):
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/__init__.py").write_text("raise SystemExit('the wrong configs')")
    (tmp_path / "articles").mkdir()
    chats = conversations(40)
    for number, chat in enumerate(chats):
        (tmp_path / f"articles/{number}.txt").write_text(chat.pop("document"))
    (tmp_path / "chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": f"{tmp_path}{os.pathsep}{installed}"}

    def run(*command):
        options = {"cwd": tmp_path, "env": environment, "input": "Hello\n", "text": True}
        return subprocess.check_output(command, **options)

    train, evaluate, serve = commands(ROOT / "docs/support-bot.md")
    assert [train, evaluate, serve] == commands(ROOT / "README.md")[1:]
    briefly = f"--config.train.steps=3 --config.model.pretrained={t5_folder}"
    assert "Trained 3 steps" in run("sh", "-c", f"{train} {briefly}")
    chat = serve.replace("serve", "chat", 1)
    assert "perplexity" in run("sh", "-c", f"{evaluate} --no-meteor --limit=1").lower()
    reply = run("sh", "-c", chat)
    (tmp_path / "runs/mine").rename(tmp_path / "moved")
    assert run("sh", "-c", chat.replace("runs/mine", "moved")) == reply != ""
    (script,) = blocks(ROOT / "README.md", "python")
    script = script.replace("runs/mine", "moved") + "print(dialogue_jax.__file__)"
    assert run(sys.executable, "-c", script).splitlines()[-1].startswith(str(installed))


@pytest.mark.parametrize("command", [line for page in PAGES for line in commands(page)])
def test_every_command_in_the_manual_is_understood(command):
    plain = re.split(r" [|<>&#]", command)[0].removeprefix("dialogue-jax ")
    words = subprocess.check_output(["sh", "-fc", f"printf '%s\\n' {plain}"], text=True)
    arguments = parse(words.splitlines())
    assert arguments.command.startswith(plain.split()[0])
    if ".py" not in (getattr(arguments, "config", None) or ".py") and "mean_hred" not in command:
        get_config(arguments.config, arguments.overrides)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_in_the_manual_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles]
