"""Trains both models on the synthetic demo corpus, and shows what they have learnt.

Usage: python launch/demo.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np

import dialogue_jax
from dialogue_jax.cli.main import show_progress
from dialogue_jax.evaluation.controls import swap_documents
from dialogue_jax.evaluation.tables import format_evaluation
from input_pipeline.corpora import demo
from input_pipeline.examples import Examples
from input_pipeline.prepare import PreparedCorpus

RUNS = {"bctce": "bctce:demo,tiny,copy", "hat": "hat:demo,tiny"}
BUDGET = {"train.steps": 1200, "train.batch_size": 32, "train.max_shapes": 1}


def asking(examples: Examples, questions: set[str]) -> Examples:
    newest = map(examples.split.text, examples.history[:, 0])
    return examples[np.array([turn.endswith(tuple(questions)) for turn in newest])]


def quiz(responder: dialogue_jax.Responder, title: str, examples: Examples) -> None:
    """Prints the share of replies that are exactly right, and the first exchange."""
    replies, text = responder.answer(examples), examples.split.text
    right = np.mean([reply == text(t) for reply, t in zip(replies, examples.reply, strict=True)])
    print(f"\n{title}: {right:.1%} of {len(examples)} right")
    if "document" in responder.model.reads:
        print(f"  document  {text(examples.document[0])}")
    for turn in reversed([turn for turn in examples.history[0] if turn >= 0]):
        print(f"  turn      {text(turn)}")
    print(f"  reply     {replies[0]}")


def main(folder: Path) -> None:
    show_progress()
    for name, config in RUNS.items():
        print(f"\n=== {config}, on synthetic data ===", flush=True)
        dialogue_jax.train(dialogue_jax.get_config(config, BUDGET), folder / name)
        print(format_evaluation(dialogue_jax.evaluate(folder / name, meteor=False)))
        responder = dialogue_jax.load(folder / name)
        test = PreparedCorpus(responder.settings.data).examples("test", responder.encoder)
        if "document" in responder.model.reads:
            facts = asking(test, demo.FACT_QUESTIONS)
            quiz(responder, "Facts from unseen documents", facts)
            quiz(responder, "The same with the documents swapped", swap_documents(facts))
        quiz(responder, "Names from the history", asking(test, {demo.NAME_QUESTION}))
        quiz(responder, "Advice on the topic", asking(test, {demo.ADVICE_QUESTION}))
    print(f"\nTalk to one: dialogue-jax chat --workdir={folder / 'hat'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/demo"))
