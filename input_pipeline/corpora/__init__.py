"""Every corpus by name. Import `input_pipeline.corpora.builders` to use them with `tfds.load`."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from input_pipeline.corpora import custom, demo
from input_pipeline.errors import require
from input_pipeline.library.document import Document
from input_pipeline.library.library import Library, open_library
from input_pipeline.reading.conversation import Conversation
from input_pipeline.settings import DataSettings
from input_pipeline.storage.cache import content_digest, digest, local_copy


def fingerprint(settings: DataSettings, *, undivided: bool = False) -> str:
    """A digest that changes whenever the conversations may have, but not if they are moved."""
    key = _source_fingerprint(settings, undivided)
    return digest(key, _library(settings).key) if settings.library else key


def _source_fingerprint(settings: DataSettings, undivided: bool) -> str:
    source = _source(settings)
    if settings.corpus == "custom":
        files = {name: content_digest(p) for name, p in custom.files(source, undivided).items()}
        # Run folders hold fingerprints, so a later setting counts only where it has an effect.
        lower = ["lower"] if settings.lower else []
        speaker = (
            [] if settings.speaker == custom.EVERY_SPEAKER else [{"speaker": settings.speaker}]
        )
        reader = [] if settings.reader_version == 1 else [{"reader": settings.reader_version}]
        return digest(files, settings.encoding, settings.columns, *lower, *speaker, *reader)
    require(
        settings.speaker in ("", custom.EVERY_SPEAKER),
        f"{settings.corpus} does not name its speakers, so data.speaker cannot choose among them",
    )
    return digest(settings.corpus, source and content_digest(source))


@contextlib.contextmanager
def read(
    settings: DataSettings, scratch: Path, *, undivided: bool = False
) -> Iterator[Mapping[str, Iterable[Conversation]]]:
    """The conversations of each split that the corpus has.

    If `undivided`, a single file of the user's own is all the test split.
    """
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        splits = _splits(settings, Path(folder), undivided)
        if settings.library:
            # Training may see where a conversation went; a score must not rest on that.
            with_articles = _library(settings).with_articles
            splits = {
                name: map(partial(with_articles, hindsight=name == "train"), split)
                for name, split in splits.items()
            }
        lowered = {name: map(Conversation.lower, split) for name, split in splits.items()}
        yield lowered if settings.lower_case else splits


def _splits(
    settings: DataSettings, scratch: Path, undivided: bool
) -> Mapping[str, Iterable[Conversation]]:
    if settings.corpus == "demo":
        return demo.splits()
    if settings.corpus == "custom":
        return custom.splits(_source(settings), settings, undivided)
    from input_pipeline.corpora import builders

    return builders.splits(settings.corpus, _source(settings), scratch)


def _source(settings: DataSettings) -> Path | None:
    return local_copy(settings.source) if settings.source else None


def _library(settings: DataSettings) -> Library | Document:
    return open_library(settings.library, settings.encoding, settings.dir)
