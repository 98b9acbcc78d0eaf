"""Small corpora and models for tests."""

import random
from dataclasses import replace

import jax
import numpy as np

from dialogue_jax import get_config, registry
from dialogue_jax.layers.random import cheap_key
from input_pipeline.batching.plan import Plan
from input_pipeline.reading.conversation import Conversation
from input_pipeline.settings import DataSettings
from input_pipeline.tokens.cues import Cue
from input_pipeline.tokens.examples import Examples
from input_pipeline.tokens.ragged import Ragged
from input_pipeline.tokens.split import Split
from input_pipeline.tokens.tokenizer import EOS

VOCAB = 24
WORDS = ["apple", "river", "stone", "cloud", "tiger", "piano", "bread", "glass", "horse", "lemon"]
TOPIC_PIECES = np.array([[4, 9, 11, 17], [5, 9, 12, 20]], np.int32)


def conversations(count, seed=0):
    """The second speaker names the word in the document."""
    generator = random.Random(seed)

    def one():
        secret, chatter = generator.choice(WORDS), " ".join(generator.choices(WORDS, k=6))
        turns = [f"I like {chatter}", "Fine.", "Which word?", f"It is {secret}."]
        return {"turns": turns[: generator.choice([2, 4, 4])], "document": f"Word: {secret}."}

    return [one() for _ in range(count)]


def examples_of(dialogues, **limits):
    """From (turns, document) pairs of token ids, with no tokenizer in between."""

    def text(ids):
        return " ".join(map(str, ids))

    split = Split.of(Conversation.of(map(text, turns), text(doc)) for turns, doc in dialogues)
    return examples_in(split, **limits)


def examples_in(split, **limits):
    texts = [*split.all_texts(), "", *(str(4 + cue) for cue in range(1, len(Cue)))]
    tokens = Ragged.of(([*map(int, text.split()), EOS] for text in texts), "i")
    topics = np.arange(len(split.documents)) % len(TOPIC_PIECES)
    settings = DataSettings(
        **{"history_turns": 3, "turn_tokens": 8, "document_tokens": 12} | limits
    )
    return Examples.of(split, split.reply_turns, tokens, settings, TOPIC_PIECES, topics)


def random_examples(conversations=3, seed=0, **limits):
    generator = np.random.default_rng(seed)

    def ids(most):
        return generator.integers(4, VOCAB, generator.integers(1, most + 1)).tolist()

    dialogues = [([ids(7) for _ in range(2 + n % 4)], ids(12)) for n in range(conversations)]
    return examples_of(dialogues, **limits)


def with_other_text(examples, numbers, start=0):
    """The same examples, with each token of these texts changed from `start` on."""
    values = examples.tokens.values.copy()
    for number in np.unique(numbers):
        begin, end = examples.tokens.offsets[number : number + 2]
        values[begin + start : end - 1] = (values[begin + start : end - 1] - 3) % (VOCAB - 4) + 4
    return replace(examples, tokens=Ragged(values, examples.tokens.offsets))


def one_batch(model, examples):
    reads = (*model.reads, "reply")
    (batch,) = Plan(examples, reads, model.cost, micro_batch_size=len(examples), max_shapes=1)
    return batch


def small_model(name, options="", **changes):
    section = get_config(f"{name}:demo,tiny{options}").model.to_dict()
    sizes = {"width": 16, "heads": 2, "inner": 24, "embedding": 12, "dropout": 0.1}
    sizes |= {"draft_beam": 2, "draft_tokens": 9, "decoder_layers": 1, "head_size": 12}
    return registry.build_model(
        section | {k: v for k, v in sizes.items() if k in section} | changes, VOCAB
    )


def random_params(model, batch):
    """With no zero bias or unit scale to hide a mistake."""
    generator = np.random.default_rng(0)
    shapes = jax.eval_shape(model.initial_params, jax.random.key(0), batch)
    drawn = jax.tree.map(lambda x: generator.normal(0, 0.4, x.shape).astype(np.float32), shapes)
    return jax.device_put(drawn)


def log_probs(model, params, batch):
    """Of each example's reply tokens, by the example's number."""
    packed = np.asarray(_apply(model, params, batch))
    rows = zip(batch.examples, batch.reply.grid, batch.reply.mask, strict=True)
    return {int(number): packed[grid[mask]] for number, grid, mask in rows if number >= 0}


@jax.jit(static_argnums=0)
def _apply(model, params, batch):
    return model.apply({"params": params}, batch)


def ignored_inputs(model):
    """Which of an example's texts can be changed with no effect on its loss."""
    example = random_examples()[[5]]
    params = random_params(model, one_batch(model, example))
    changed = {
        "document": with_other_text(example, example.document),
        "older turns": with_other_text(example, example.history[:, 1:]),
        "newest turn": with_other_text(example, example.history[:, 0]),
        "topic": replace(example, topic=1 - example.topic),
    }

    before = loss(model, params, one_batch(model, example))
    return {n for n, x in changed.items() if loss(model, params, one_batch(model, x)) == before}


@jax.jit(static_argnums=0)
def loss(model, params, batch, step=0):
    rngs = {"dropout": cheap_key(0)}
    return model.apply({"params": params}, batch, step, rngs=rngs, method="loss")


def part_names(model):
    batch = one_batch(model, random_examples())
    shapes = jax.eval_shape(model.initial_params, jax.random.key(0), batch)
    return {entry.key for path, _ in jax.tree.leaves_with_path(shapes) for entry in path}


def sequences(examples, row, channel):
    """The token ids that one example has in a channel."""
    starts, lengths = (part[row] for part in examples.spans(channel))
    values = examples.tokens.values
    joined = [
        [
            int(token)
            for start, length in zip(*spans, strict=True)
            for token in values[start : start + length]
        ]
        for spans in zip(starts, lengths, strict=True)
    ]
    return [sequence for sequence in joined if sequence]
