"""TFDS builders of the public corpora. Importing this module registers them for `tfds.load`."""

import contextlib
import hashlib
import io
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from input_pipeline.corpora import cmu_dog, dailydialog, empathetic_dialogues, personachat
from input_pipeline.corpora.archive import USE_A_COPY, archive_format, unpack
from input_pipeline.errors import InputError, require
from input_pipeline.quiet_tensorflow import import_tfds
from input_pipeline.reading.conversation import Conversation, Turn
from input_pipeline.storage.cache import content_digest

tfds = import_tfds()

Splits = Mapping[str, Iterable[Conversation]]


class ConversationBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[name-defined, call-arg]
    """Reads `source`, a local archive or folder, or else downloads the corpus and checks it."""

    VERSION = tfds.core.Version("1.0.0")
    urls: ClassVar[tuple[str, ...]]
    read: ClassVar[Callable[[Path], Splits]]
    # A host that does not promise the same bytes twice is checked by the conversations it gives.
    archive_sha256: ClassVar[str] = ""
    conversations_sha256: ClassVar[str] = ""

    def __init__(self, *, source: str | Path | None = None, **options: Any) -> None:
        self.source = Path(source) if source else None
        if self.source:  # TFDS would serve a changed source from its cache
            root = options.get("data_dir") or tfds.core.constants.get_default_data_dir()
            options["data_dir"] = tfds.core.Path(root) / f"local-{content_digest(self.source)}"
        super().__init__(**options)

    def _info(self) -> Any:
        texts = tfds.features.Sequence(tfds.features.Text())
        shown = tfds.features.Tensor(shape=(None,), dtype=np.int32, doc="each turn's document")
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(
                {"turns": texts, "documents": texts, "shown": shown}
            ),
            disable_shuffling=True,
        )

    def _split_generators(self, downloads: Any) -> dict[str, Any]:
        sources = [self.source] if self.source else [self._get(downloads, u) for u in self.urls]
        with tempfile.TemporaryDirectory() as scratch:
            folder = unpack(sources, Path(scratch))
            splits = {name: list(split) for name, split in type(self).read(folder).items()}
        require(splits, f"{self.source or self.urls[0]} holds none of the files of {self.name}")
        if not self.source and self.conversations_sha256:
            require(
                conversations_digest(splits) == self.conversations_sha256,
                f"{self.urls[0]} does not hold the known {self.name}; {USE_A_COPY}",
            )
        return {name: self._generate_examples(split) for name, split in splits.items()}

    def _generate_examples(self, split: Iterable[Conversation]) -> Iterator[tuple[int, Any]]:
        for key, conversation in enumerate(split):
            texts = [turn.text for turn in conversation.turns]
            documents = list(dict.fromkeys(turn.document for turn in conversation.turns))
            shown = [documents.index(turn.document) for turn in conversation.turns]
            yield key, {"turns": texts, "documents": documents, "shown": shown}

    def _get(self, downloads: Any, url: str) -> Path:
        try:
            path = Path(downloads.download(url))
        except Exception as error:  # TFDS passes on whatever the network raised
            cause = type(error).__name__
            raise InputError(f"could not download {url} ({cause}); {USE_A_COPY}") from error
        sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        if not archive_format(path) or self.archive_sha256 not in ("", sha256):
            path.unlink()  # or TFDS would serve it again
            raise InputError(f"{url} did not give the expected archive; {USE_A_COPY}")
        return path


class CmuDog(ConversationBuilder):
    """Conversations about films, with the section of Wikipedia on show at each turn."""

    urls = (
        "https://github.com/festvox/datasets-CMU_DoG/archive/"
        "618a14f27546165859305649aa84e6ac8710bb63.tar.gz",
    )
    conversations_sha256 = "720283a7cc561006cef64bc15947868d149edaf402d5e06e9398390f669866cf"
    read = cmu_dog.splits


class Dailydialog(ConversationBuilder):
    """Everyday conversations."""

    urls = tuple(
        f"https://huggingface.co/datasets/roskoN/dailydialog/resolve/main/{split}.zip"
        for split in ("train", "validation", "test")
    )
    conversations_sha256 = "6284c9d3068e836fef931367a80951a36e71ac43d1560074c12102ee93d96780"
    read = dailydialog.splits


class EmpatheticDialogues(ConversationBuilder):
    """Conversations about an emotional situation."""

    urls = ("https://dl.fbaipublicfiles.com/parlai/empatheticdialogues/empatheticdialogues.tar.gz",)
    archive_sha256 = "56f234d77b7dd1f005fd365bb17769cfe346c3c84295b69bc069c8ccb83be03d"
    read = empathetic_dialogues.splits


class Personachat(ConversationBuilder):
    """Conversations in character, with the persona as the document of its owner's turns."""

    urls = ("https://dl.fbaipublicfiles.com/parlai/personachat/personachat.tgz",)
    archive_sha256 = "507cf8641d333240654798870ea584d854ab5261071c5e3521c20d8fa41d5622"
    read = personachat.splits


def splits(corpus: str, source: Path | None, folder: Path) -> Splits:
    """Builds the dataset in `folder`, and streams its conversations."""
    builder = tfds.builder_cls(corpus)(source=source, data_dir=folder)
    with contextlib.redirect_stdout(io.StringIO()):  # TFDS prints its progress
        offline = tfds.download.DownloadConfig(try_download_gcs=False)
        builder.download_and_prepare(download_config=offline)

    def conversations(split: str) -> Iterator[Conversation]:
        for record in builder.as_dataset(split).as_numpy_iterator():
            documents = [document.decode() for document in record["documents"]]
            pairs = zip(record["turns"], record["shown"], strict=True)
            yield Conversation(tuple(Turn(text.decode(), documents[n]) for text, n in pairs))

    return {split: conversations(split) for split in builder.info.splits}


def conversations_digest(splits: Splits) -> str:
    """A checksum of every split's turns and documents."""
    sha256 = hashlib.sha256()
    for name in sorted(splits):
        for conversation in splits[name]:
            fields = (field for turn in conversation.turns for field in (turn.text, turn.document))
            sha256.update("\0".join([name, *fields]).encode())
    return sha256.hexdigest()
