"""Every corpus by name. Import `input_pipeline.corpora.builders` to use them with `tfds.load`."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from input_pipeline.cache import content_digest, digest
from input_pipeline.conversation import Conversation
from input_pipeline.corpora import custom, demo
from input_pipeline.settings import PUBLIC_CORPORA, DataSettings


def fingerprint(settings: DataSettings) -> str:
    """Changes whenever the conversations may have, but not when their source is moved."""
    source = settings.source_path
    if settings.corpus == "custom":
        files = {name: content_digest(path) for name, path in custom.files(source).items()}
        return digest(files, settings.encoding, settings.columns)
    return digest(settings.corpus, source and content_digest(source))


@contextlib.contextmanager
def read(settings: DataSettings, scratch: Path) -> Iterator[Mapping[str, Iterable[Conversation]]]:
    """The conversations of each split that the corpus has."""
    if settings.corpus not in PUBLIC_CORPORA:
        yield demo.splits() if settings.corpus == "demo" else custom.splits(settings)
        return
    from input_pipeline.corpora import builders

    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        splits = builders.splits(settings.corpus, settings.source_path, Path(folder))
        yield {name: map(Conversation.lower, split) for name, split in splits.items()}
