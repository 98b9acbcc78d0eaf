"""Writes reference.json: what transformers computes with each T5 on some support conversations.

The tests read that file, and so need no PyTorch. With PyTorch and transformers installed:

    python tests/dialogue_jax/pretrained/reference.py FOLDER/support.tar.gz
"""

import json
import sys
import tarfile
import zlib
from pathlib import Path

MODELS = ("google/flan-t5-small", "google/flan-t5-base", "google-t5/t5-small")
FILE = Path(__file__).with_suffix(".json")
STEPS = 16  # of greedy decoding


def exchanges(archive):
    """The start of the document, the question and the answer of a few validation conversations."""
    with tarfile.open(archive) as files:
        lines = files.extractfile("support/conversations/valid.jsonl").readlines()[::17]
    for line in lines:
        document, question, answer = (x["content"] for x in json.loads(line)["messages"][:3])
        yield " ".join(document.split()[:100]), f"Answer the question: {question}", answer


def checksum(ids):
    return zlib.crc32(json.dumps(ids).encode())


def by_transformers(name, archive):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSeq2SeqLM.from_pretrained(name).eval().requires_grad_(False)
    for document, question, answer in exchanges(archive):
        inputs = tokenizer(f"{document} {question}", return_tensors="pt")
        labels = tokenizer(answer, return_tensors="pt").input_ids
        log_probs = model(**inputs, labels=labels).logits.log_softmax(-1)
        chosen = log_probs.gather(-1, labels[..., None]).ravel().tolist()
        greedy = model.generate(**inputs, max_new_tokens=STEPS)[0, 1:].tolist()
        yield {"log_probs": [round(x, 4) for x in chosen], "greedy": checksum(greedy)}


if __name__ == "__main__":
    FILE.write_text(json.dumps({x: list(by_transformers(x, sys.argv[1])) for x in MODELS}) + "\n")
