"""Trains BCTCE on the chats in examples/ and HAT on a synthetic corpus, and questions them.

Usage: python launch/demo.py [FOLDER]
"""

import json
import sys
from pathlib import Path

import numpy as np

import dialogue_jax
from dialogue_jax.cli.main import show_progress
from dialogue_jax.evaluation.controls import swap_documents
from dialogue_jax.evaluation.tables import format_evaluation
from dialogue_jax.pretrained.hub import Unreachable
from input_pipeline.corpora import demo
from input_pipeline.library.library import Library
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.reading.formats import read_conversations
from input_pipeline.tokens.examples import Examples

EXAMPLES = Path(__file__).parents[1] / "examples"
SHOP = {
    "train.steps": 32,
    "train.batch_size": 8,
    "train.micro_batches": 1,
    "train.max_shapes": 1,
    "train.warmup_steps": 4,
    "train.learning_rate": 5e-4,
    "train.validate_every": 32,
}
SYNTHETIC = {"train.steps": 1200, "train.batch_size": 32, "train.max_shapes": 1}
UNSEEN_DOCUMENT = (
    "The lighthouse at Carrick Point was built in 1871 by Edith Muñoz. It is 34 metres tall. "
    "Visitors can climb it on weekends, and a ticket costs 4 euros."
)
QUESTIONS = ("Who built the lighthouse?", "How tall is it?", "Can I climb it?")


def write_chats(folder: Path) -> None:
    """Writes the shop's chats, each with its article.

    Trained with `data.library` instead, the run would answer from those and not from a pasted one.
    """
    library = Library(EXAMPLES / "articles")
    folder.mkdir(parents=True, exist_ok=True)
    for file in (EXAMPLES / "chats").iterdir():
        with (folder / f"{file.stem}.jsonl").open("w") as output:
            for chat in read_conversations(file):
                article = library.with_articles(chat, hindsight=True).document
                messages = [{"role": turn.speaker, "content": turn.text} for turn in chat.turns]
                print(json.dumps({"document": article, "messages": messages}), file=output)


def pretrained_demo(workdir: Path) -> None:
    """Fine-tunes BCTCE on a shop's chats, and asks it about a document that it has never seen."""
    print("\n=== bctce:custom,pretrained, on the chats and articles in examples/ ===", flush=True)
    write_chats(chats := workdir.with_name("chats"))
    dialogue_jax.train("bctce:custom,pretrained", workdir, SHOP | {"data.source": chats})
    responder, turns = dialogue_jax.load(workdir), list[str]()
    print(f"\n  document  {UNSEEN_DOCUMENT}")
    for question in QUESTIONS:
        turns += [question, responder.reply([*turns, question], UNSEEN_DOCUMENT)]
        print(f"  turn      {question}\n  reply     {turns[-1]}")


def synthetic_demo(config: str, workdir: Path) -> None:
    """Trains a tiny model from nothing, and quizzes it on the synthetic corpus's test split."""
    print(f"\n=== {config}, on synthetic data ===", flush=True)
    dialogue_jax.train(dialogue_jax.get_config(config, SYNTHETIC), workdir)
    print(format_evaluation(dialogue_jax.evaluate(workdir, meteor=False)))
    responder = dialogue_jax.load(workdir)
    test = PreparedCorpus(responder.settings.data).examples("test", responder.preprocessor)
    if "document" in responder.model.reads:
        facts = asking(test, demo.FACT_QUESTIONS)
        quiz(responder, "Facts from unseen documents", facts)
        quiz(responder, "The same with the documents swapped", swap_documents(facts))
    quiz(responder, "Names from the history", asking(test, {demo.NAME_QUESTION}))
    quiz(responder, "Advice on the topic", asking(test, {demo.ADVICE_QUESTION}))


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
    try:
        pretrained_demo(folder / "bctce")
    except Unreachable:
        print("Flan-T5 cannot be downloaded, so this BCTCE is a tiny one, which knows no English.")
        synthetic_demo("bctce:demo,tiny,copy", folder / "bctce")
    synthetic_demo("hat:demo,tiny", folder / "hat")
    print(f"\nTalk to one: dialogue-jax serve --workdir={folder / 'bctce'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/demo"))
