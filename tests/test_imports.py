"""Imports run one way: a part of the project may import only those that stand before it."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIPELINE = """errors quiet_tensorflow storage settings reading tokens passages library corpora
    preparation batching"""
CORE = """hardware hosts layers model families pretrained registry settings config sizes papers
    decoding run training replying metrics evaluation reporting judging serving cli __main__"""
ORDER = [f"input_pipeline.{part}" for part in PIPELINE.split()]
ORDER += [f"dialogue_jax.{part}" for part in CORE.split()]
MODELS = ["bctce_jax", "hat_jax"]


def part_of(module):
    names = module.split(".")
    return names[0] if names[0] in MODELS else ".".join(names[:2])


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", ["input_pipeline", "dialogue_jax", *MODELS])
def test_no_module_imports_what_is_built_on_it(package):
    ours, backwards = {*ORDER, *MODELS}, []
    for path in set((ROOT / package).rglob("*.py")) - {ROOT / package / "__init__.py"}:
        own = part_of(".".join(path.relative_to(ROOT).with_suffix("").parts))
        allowed = {own, *(ORDER if own in MODELS else ORDER[: ORDER.index(own)])}
        backwards += [(path.name, x) for x in imports_of(path) if part_of(x) in ours - allowed]
    assert backwards == []
