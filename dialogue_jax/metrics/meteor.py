"""Meteor 1.5 (Denkowski and Lavie 2014). Its own program aligns the words."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

import numpy as np

from dialogue_jax.metrics.matching import Texts
from dialogue_jax.metrics.tally import Sums, Tally, ratio
from dialogue_jax.metrics.words import spaced
from input_pipeline.errors import require

# Its parameters for English, and the weights of exact, stem, synonym and paraphrase matches.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])
# The columns of its statistics. Each pair is the reply's count, then the reference's.
_LENGTHS, _FUNCTION_WORDS, _STAGES, _CHUNKS, _MATCHED = np.s_[:2, 2:4, 4:20, 20, 21:23]


def missing() -> str | None:
    """What must be installed first, if anything."""
    if not importlib.util.find_spec("pycocoevalcap"):
        return "the meteor extra (pip install pycocoevalcap) and Java"
    return None if shutil.which("java") else "Java, which is not on the PATH"


def meteor(texts: Texts) -> Tally:
    """A tally of METEOR, from the Java program's statistics of each reply's best reference."""

    def plain(text: str) -> str:
        return spaced(text.replace("|||", " "))  # the program's separators

    fields = (["SCORE", *map(plain, references), plain(reply)] for reply, *references in texts)
    lines = run("".join(" ||| ".join(command) + "\n" for command in fields))
    require(len(lines) == len(texts), f"METEOR scored {len(lines)} of {len(texts)} replies")
    counts = np.array([line.split() for line in lines], float)
    perfect = (counts[:, _MATCHED] == counts[:, _LENGTHS]).all(1) & (counts[:, _CHUNKS] == 1)
    counts[perfect, _CHUNKS] = 0  # such a reply is not fragmented at all
    return Tally(counts, _finish)


def run(commands: str) -> list[str]:
    """Gives lines of commands to METEOR's Java program, and returns the lines that it prints."""
    jar = Path(importlib.import_module("pycocoevalcap").__path__[0], "meteor", "meteor-1.5.jar")
    java = ["java", "-Xmx2G", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-jar", str(jar)]
    options = ["-", "-", "-stdio", "-l", "en", "-norm"]
    done = subprocess.run(java + options, input=commands, capture_output=True, encoding="utf-8")
    require(
        done.returncode == 0, f"METEOR's Java program failed: {done.stderr.partition(chr(10))[0]}"
    )
    return done.stdout.splitlines()


def _finish(sums: Sums) -> dict[str, np.ndarray]:
    stages = sums[:, _STAGES].reshape(-1, 4, 2, 2)  # stage, content or function word, side
    matched = np.einsum("nskr,s,k->nr", stages, _STAGE_WEIGHTS, [_DELTA, 1 - _DELTA])
    function_words = sums[:, _FUNCTION_WORDS]
    lengths = _DELTA * (sums[:, _LENGTHS] - function_words) + (1 - _DELTA) * function_words
    precision, recall = ratio(matched, lengths).T
    f_mean = ratio(precision * recall, _ALPHA * precision + (1 - _ALPHA) * recall)
    fragmentation = ratio(sums[:, _CHUNKS], sums[:, _MATCHED].mean(1))
    return {"meteor": 100 * f_mean * (1 - _GAMMA * fragmentation**_BETA)}
