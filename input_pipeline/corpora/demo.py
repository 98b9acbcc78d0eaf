"""A synthetic corpus of conversations about invented documents, from a seeded generator.

Each conversation asks for facts that only its document holds, for the name that only its history
holds, and for advice that depends on its subject. No document appears twice.
"""

import itertools
import random
from typing import NamedTuple

from input_pipeline.reading.conversation import Conversation


class Subject(NamedTuple):
    """One thing that the synthetic conversations can be about."""

    thing: str
    made: str
    words: str


SUBJECTS = {
    "astronomy": Subject("comet", "discovered", "orbit telescope nebula eclipse planet galaxy"),
    "cooking": Subject("stew", "invented", "pepper oven garlic recipe butter saucepan"),
    "music": Subject("song", "composed", "violin melody chorus rhythm piano trumpet"),
    "sailing": Subject("ship", "built", "anchor harbour mast compass rudder tide"),
    "gardening": Subject("rose", "grown", "compost seedling trowel hedge blossom orchard"),
    "painting": Subject("mural", "painted", "canvas easel pigment palette varnish brush"),
}
NAME_QUESTION = "do you remember my name ?"
ADVICE_QUESTION = "what should i read next ?"

_CONVERSATIONS = {"train": 4000, "valid": 100, "test": 200}
_SPEAKERS = ("ana", "ben", "chloe", "dev", "emma", "farid", "gita", "hugo")
_ADJECTIVES = ("big", "small", "new", "plain", "odd", "fine", "dark", "bright")
_SYLLABLES = ("ba", "do", "fe", "ki", "lu", "mo", "ra", "si")
_PEOPLE = ["".join(pair) + "n" for pair in itertools.permutations(_SYLLABLES, 2)]
_PLACES = ["".join(pair) + "via" for pair in itertools.permutations(_SYLLABLES, 2)]
_TITLES = ["".join(pair) + "logy" for pair in itertools.permutations(_SYLLABLES, 2)]
_YEARS = [str(year) for year in range(1900, 1956)]
# A question, and the sentence of the document that answers it.
_FACTS = {
    "who {made} the {thing} ?": ("it was {made} by {} .", _PEOPLE),
    "which book tells of the {thing} ?": ("it is described in {} .", _TITLES),
    "where is the {thing} from ?": ("it comes from {} .", _PLACES),
    "how old is the {thing} ?": ("it dates to {} .", _YEARS),
}
FACT_QUESTIONS = {q.format(**subject._asdict()) for q in _FACTS for subject in SUBJECTS.values()}


def splits() -> dict[str, list[Conversation]]:
    generator = random.Random(0)
    by_document: dict[str, Conversation] = {}
    while len(by_document) < sum(_CONVERSATIONS.values()):
        conversation = _conversation(generator)
        by_document.setdefault(conversation.turns[0].document, conversation)
    fresh = iter(by_document.values())
    return {name: list(itertools.islice(fresh, count)) for name, count in _CONVERSATIONS.items()}


def _conversation(generator: random.Random) -> Conversation:
    area, subject = generator.choice(list(SUBJECTS.items()))
    speaker, likes = generator.choice(_SPEAKERS), generator.sample(subject.words.split(), 3)
    facts = [
        (
            question.format(**subject._asdict()),
            answer.format(generator.choice(pool), made=subject.made),
        )
        for question, (answer, pool) in _FACTS.items()
    ]
    sentences = [answer for _, answer in generator.sample(facts, len(facts))]
    document = " ".join([f"this {subject.thing} is famous .", *sentences])
    personal = [
        (NAME_QUESTION, f"you are {speaker} ."),
        (ADVICE_QUESTION, f"try a book on {area} ."),
    ]
    asked = [generator.choice(personal), *generator.sample(facts, 2)]
    exchanges = [
        (
            "i am {} and i like the {} , the {} and the {} .".format(speaker, *likes),
            "hello there .",
        ),
        *((_small_talk(generator, subject) + question, answer) for question, answer in asked),
    ]
    return Conversation.of(itertools.chain.from_iterable(exchanges), document)


def _small_talk(generator: random.Random, subject: Subject) -> str:
    if generator.random() < 0.2:
        return ""
    first, second = generator.sample(_ADJECTIVES, 2)
    return f"my {first} {generator.choice(subject.words.split())} looks {second} . "
