"""Gives conversations that bring no document one from a folder of articles."""

import functools
import itertools
import logging
import os
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from input_pipeline.errors import InputError, require
from input_pipeline.library import search
from input_pipeline.library.document import Document
from input_pipeline.library.files import Listing
from input_pipeline.library.snapshot import FORMAT, Snapshot
from input_pipeline.passages.request import Grounded
from input_pipeline.reading.conversation import Conversation
from input_pipeline.storage.cache import cache_folder, digest, local_copy
from input_pipeline.storage.files import require_encoding

logger = logging.getLogger(__name__)

_FEW_FILES = 500  # a folder with no more is listed before each reply, and others in the background
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 10.0  # seconds between listings in the background
_LISTING_SHARE = 0.02  # of a processor's time


class Library:
    """The articles in a folder. They are indexed once, and again when one of them changes."""

    def __init__(self, folder: Path, encoding: str = "utf-8", cache: str = "") -> None:
        require_encoding(encoding)
        self._folder, self._encoding = folder, encoding
        self._file = cache_folder(cache) / "libraries" / digest(FORMAT, folder.resolve(), encoding)
        self._lock, self._is_watched = threading.Lock(), False
        self._skipped, self._complaint = dict[str, str](), ""
        self._read(Listing.of(folder), Snapshot.open(self._file))

    def __len__(self) -> int:
        return sum(bool(article.parts) for article in self._snapshot.articles)

    @property
    def key(self) -> str:
        """A digest that changes whenever what is found may, but not if the folder is moved."""
        return digest(self._snapshot.key, self._encoding)

    def titles(self) -> list[str]:
        """The first line of each article."""
        texts = (article.parts[0] for article in self._snapshot.articles if article.parts)
        return [text.partition("\n")[0].strip() for text in texts]

    def ground(self, conversations: Iterable[Conversation], not_found: str = "") -> list[Grounded]:
        """Each conversation with the article for its reply, unless it has a document of its own.

        An exchange that ended in the reply `not_found` plays no part in the search.
        """
        self._keep_up()
        return [
            Grounded(each) if each.document else _grounded(each, self._snapshot, not_found)
            for each in conversations
        ]

    def with_articles(self, conversation: Conversation, *, hindsight: bool = False) -> Conversation:
        """A corpus's conversation, with an article at each turn that has no document.

        Only with `hindsight` do a turn and those after it help to find its article.
        """
        if all(turn.document for turn in conversation.turns):
            return conversation
        snapshot = self._snapshot  # once, since another thread may replace it
        find = search.find_in_hindsight if hindsight else search.find_in_turn
        rows = find(snapshot.index, [turn.text for turn in conversation.turns])
        return conversation.with_documents("" if n is None else snapshot.rows[n].text for n in rows)

    def refresh(self) -> None:
        """Reads the folder again if any file's name, size or time has changed."""
        with self._lock:
            if (listing := Listing.of(self._folder)) != self._listing:
                self._read(listing, self._snapshot)

    def _keep_up(self) -> None:
        if self._is_watched:
            return
        self._refresh_if_possible()
        if len(self._listing.files) + len(self._listing.skipped) > _FEW_FILES:
            self._is_watched = True
            threading.Thread(target=_watch, args=(weakref.ref(self),), daemon=True).start()

    def _refresh_if_possible(self) -> None:
        """Refreshes the library, or keeps it as it is if the folder cannot be used.

        Replies go on while the folder is being replaced, or is over a limit.
        """
        try:
            self.refresh()
            self._complaint = ""
        except (InputError, OSError) as error:
            if str(error) != self._complaint:
                logger.warning("The library stays as it was: %s", error)
            self._complaint = str(error)

    def _read(self, listing: Listing, earlier: Snapshot | None) -> None:
        self._snapshot = snapshot = Snapshot.of(self._folder, listing, self._encoding, earlier)
        skipped = listing.skipped | {a.name: a.fault for a in snapshot.articles if a.fault}
        _report({name: why for name, why in skipped.items() if self._skipped.get(name) != why})
        self._listing, self._skipped = listing, skipped
        if snapshot is not earlier and snapshot.rows:
            logger.info("Indexed %s: %d articles", self._folder, len(self))
            try:
                snapshot.save(self._file)
            except OSError as error:
                logger.warning("The index could not be cached: %s", error)


def open_library(
    location: str | os.PathLike, encoding: str = "utf-8", cache: str = ""
) -> Library | Document:
    """The articles in a folder as they are now, or the document in a file."""
    path = local_copy(os.fspath(location))
    if not path.is_dir():
        return Document(path, encoding)
    library = _opened(path.absolute(), encoding, cache)
    library.refresh()
    require(library, f"{path} holds no text, Markdown, HTML or PDF file that can be read")
    return library


_opened = functools.lru_cache(maxsize=2)(Library)  # one command may ask for its library often


def _grounded(conversation: Conversation, snapshot: Snapshot, not_found: str) -> Grounded:
    """Finds a conversation's article, leaving out the exchanges that ended in `not_found`."""
    texts = [turn.text for turn in conversation.turns]
    exchanges = itertools.pairwise(texts)
    earlier = [text for text, answer in exchanges if not_found.strip() not in (text, answer)]
    row, is_off_topic = search.find(snapshot.index, [*earlier, texts[-1]])
    if is_off_topic or row is None:
        return Grounded(conversation, is_off_topic=is_off_topic)
    name, text = snapshot.rows[row]
    return Grounded(conversation.with_documents([text] * len(texts)), name)


def _report(skipped: Mapping[str, str]) -> None:
    by_reason = defaultdict(list)
    for name, reason in skipped.items():
        by_reason[reason].append(repr(name))
    for reason, names in by_reason.items():
        logger.warning("Skipped %s: %s", ", ".join(names), reason)


def _watch(reference: "weakref.ref[Library]") -> None:
    """Refreshes a library for as long as anything else holds it."""
    time.sleep(_SHORTEST_PAUSE)
    while (library := reference()) is not None:
        start = time.thread_time()
        library._refresh_if_possible()
        del library
        pause = _SHORTEST_PAUSE + (time.thread_time() - start) / _LISTING_SHARE
        time.sleep(min(pause, _LONGEST_PAUSE))
