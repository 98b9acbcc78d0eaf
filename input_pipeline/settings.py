"""The `data` and `topics` sections of a config."""

from dataclasses import dataclass

from input_pipeline.errors import require, require_known
from input_pipeline.storage.files import require_encoding

PUBLIC_CORPORA = ("cmu_dog", "dailydialog", "empathetic_dialogues", "personachat")
CORPORA = (*PUBLIC_CORPORA, "custom", "demo")
# Settings that a corpus needs, whatever the model. The demo's models see no longer document.
CORPUS_DEFAULTS = {"demo": {"data.document_tokens": 40}}
# The turns as they are; with the replier's own marked; or worded as Flan-T5's lessons were.
FORMS = ("plain", "speakers", "prompt")


def require_at_least(least: float, section: str, settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        require(value >= least, f"{section}.{name} must be at least {least}, not {value}")


@dataclass(frozen=True)
class DataSettings:
    """The `data` section of a config: which corpus, how it is read, and how much a model sees."""

    corpus: str = "custom"
    source: str = ""  # an archive, folder or file in place of the download
    library: str = ""  # a folder of articles, or one file, for conversations with no document
    not_found: str = "I could not find that."  # the reply when no article bears on the question
    dir: str = ""  # where prepared data is cached; the user's cache folder if empty
    encoding: str = "utf-8"  # of your own files, unless they start with a byte-order mark
    columns: str = ""  # unusual headers or keys, as "conversation=Ticket,text=Note"
    reader_version: int = 2  # 1 in runs of the first release, whose files must read as they did
    speaker: str = ""  # whose turns are replies: names, or "all"; if empty, as the file's roles say
    vocab_size: int = 8000  # an upper bound: a small corpus has fewer pieces
    history_turns: int = 4
    turn_tokens: int = 50  # if 0, enough for nearly all turns of the training split
    reply_tokens: int = 0  # if 0, as turn_tokens: its number, or enough for nearly all replies
    long_turns: str = "end"  # which part is read of a turn that is over the limit; or "start"
    form: str = ""  # one of FORMS; if empty, "speakers" where the data names them, or else "plain"
    document_tokens: int = 640
    document_as_turn: bool = False  # pinned before the history, for a model that reads none
    lower: bool = False  # lower-case your own text too

    def __post_init__(self) -> None:
        require_at_least(1, "data", self, "history_turns", "document_tokens")
        require_at_least(0, "data", self, "turn_tokens", "reply_tokens")
        require_known("data.long_turns", self.long_turns, ("end", "start"))
        require_known("data.form", self.form or "plain", FORMS)
        require_at_least(300, "data", self, "vocab_size")  # 256 pieces stand for bytes
        require(self.reader_version in (1, 2), "data.reader_version must be 1 or 2")
        require_known("corpus", self.corpus, CORPORA)
        require(not self.source or self.corpus != "demo", "the demo corpus takes no data.source")
        require(self.not_found.strip(), "data.not_found cannot be empty")
        require_encoding(self.encoding)

    @property
    def private_documents(self) -> bool:
        """Whether each document is hidden from the other speaker, as a persona is."""
        return self.corpus == "personachat"

    @property
    def lower_case(self) -> bool:
        """Whether text is lower-cased, as the papers' corpora are and the user's is not."""
        return self.lower or self.corpus != "custom"


@dataclass(frozen=True)
class TopicSettings:
    """The `topics` section of a config: how LDA finds topics and their words."""

    source: str = ""  # text with one document a line; the training split if empty
    count: int = 150
    words: int = 100
    stop_words: int = 1000  # this many of the most frequent words are removed
    passes: int = 8
    seed: int = 0

    def __post_init__(self) -> None:
        require_at_least(1, "topics", self, "count", "words", "passes")
        require_at_least(0, "topics", self, "stop_words", "seed")
