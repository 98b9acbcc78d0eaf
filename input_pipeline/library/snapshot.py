"""The articles of a folder at one moment, with their index, and the cache file that keeps them."""

import contextlib
import hashlib
import json
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from tqdm import tqdm

from input_pipeline.errors import InputError
from input_pipeline.library.extraction import extracted
from input_pipeline.library.files import MAX_TEXT_BYTES, File, Listing, require_within
from input_pipeline.library.index import Index
from input_pipeline.storage.cache import digest

FORMAT = 2  # raise it when a change to the code changes the texts, the index or what is found
PART_CHARACTERS = 50_000  # a reply takes time in proportion to its document


class Article(NamedTuple):
    """The text of one file, or the reason why it has none."""

    name: str
    checksum: str
    parts: list[str]  # each is searched as an article of its own; most files have one
    fault: str = ""


class IndexRow(NamedTuple):
    """What one row of the index stands for: a part of an article."""

    name: str
    text: str


@dataclass(frozen=True)
class Snapshot:
    """Articles, and an index with a row for each part of each."""

    articles: list[Article]
    index: Index

    @classmethod
    def of(cls, folder: Path, listing: Listing, encoding: str, earlier: Self | None) -> Self:
        """Reads and indexes the listed files, extracting only those that `earlier` lacks.

        If nothing has changed, the result is `earlier` itself.
        """
        known = {article.name: article for article in earlier.articles} if earlier else {}
        articles, size = [], 0
        files = tqdm(listing.files.items(), "Reading", leave=False, delay=2, disable=None)
        for name, file in files:
            articles.append(_article(name, file, encoding, known.get(name)))
            size += sum(len(part.encode()) for part in articles[-1].parts)
            require_within(folder, size, MAX_TEXT_BYTES, "bytes of text")
        if earlier and earlier.articles == articles:
            return earlier
        texts = [part for article in articles for part in article.parts]
        return cls(articles, Index.of(texts or [""]))

    @classmethod
    def open(cls, file: Path) -> Self | None:
        """What a cache file holds, unless it is missing or fails its checksums."""
        with contextlib.suppress(Exception), zipfile.ZipFile(file) as archive:
            articles = [Article(*row) for row in json.loads(archive.read("articles.json"))]
            arrays = (np.lib.format.read_array(archive.open(name)) for name in Index._fields)
            return cls(articles, Index(*arrays))
        return None

    def save(self, file: Path) -> None:
        """Writes the cache file in one step, so that other processes may use it meanwhile."""
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            with zipfile.ZipFile(partial := Path(scratch, file.name), "w") as archive:
                archive.writestr("articles.json", json.dumps(self.articles, ensure_ascii=False))
                for name, array in self.index._asdict().items():
                    with archive.open(name, "w") as member:
                        np.lib.format.write_array(member, array)
            partial.replace(file)

    @cached_property
    def rows(self) -> list[IndexRow]:
        return [IndexRow(article.name, part) for article in self.articles for part in article.parts]

    @property
    def key(self) -> str:
        return digest(FORMAT, [article.checksum for article in self.articles if article.parts])


def _article(name: str, file: File, encoding: str, known: Article | None) -> Article:
    checksum = ""
    try:
        content = file.read()
        checksum = hashlib.sha256(content).hexdigest()
        if known and known.checksum == checksum:
            return known
        return Article(name, checksum, list(_parts(extracted(name, content, encoding))))
    except InputError as error:
        return Article(name, checksum, [], str(error))
    except OSError as error:
        return Article(name, checksum, [], str(error.strerror).lower())


def _parts(text: str) -> Iterator[str]:
    """Divides a long text at the best break in the second half of each part."""
    start = 0
    while len(text) - start > PART_CHARACTERS:
        reach = start + PART_CHARACTERS // 2, start + PART_CHARACTERS
        breaks = (text.rfind(mark, *reach) + 1 for mark in ("\n\n", ". ", "。", "\n", " "))
        stop = next(filter(None, breaks), reach[1])
        yield text[start:stop].strip()
        start = stop
    yield text[start:].strip()
