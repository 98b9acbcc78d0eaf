"""The public corpora's builders, on small archives in their formats."""

import hashlib
import http.server
import io
import json
import tarfile
import threading
import zipfile

import pytest

import dialogue_jax
from input_pipeline.corpora import builders
from input_pipeline.corpora.archive import unpack
from input_pipeline.errors import InputError
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.quiet_tensorflow import import_tensorflow, import_tfds
from input_pipeline.reading.conversation import Conversation, Turn
from input_pipeline.settings import DataSettings
from tests import support


def tar_of(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def zip_of(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def chat(*messages):
    history = [dict(zip(("uid", "docIdx", "text"), message, strict=True)) for message in messages]
    return json.dumps({"wikiDocumentIdx": 7, "history": history})


FILM = {
    "wikiDocumentIdx": 7,
    "0": {"cast": ["A ", "B"], "year": "1975"},
    "1": "One",
    "2": "",
    "3": "",
}
RECORD = "cast: A, B year: 1975"
FIXTURES = {
    "cmu_dog": (
        tar_of(
            {
                "x/WikiData/Film.json": json.dumps(FILM),
                "x/Conversations/train/a.json": chat(
                    (1, 0, "Hi"), (1, 1, "the\nre"), (2, 1, " "), (1, 1, "So")
                ),
                "x/Conversations/test/a.json": chat((1, 0, "Also in train")),
                "x/Conversations/test/b.json": chat((1, 0, "New")),
            }
        ),
        {
            "train": [
                Conversation((Turn("Hi the re", RECORD), Turn("", "One"), Turn("So", "One")))
            ],
            "test": [Conversation.of(["New"], RECORD)],
        },
    ),
    "dailydialog": (
        zip_of(
            {
                "x/validation.zip": zip_of(
                    {"validation/dialogues_validation.txt": "I ’ m __eou__ Ok __eou__\n"}
                )
            }
        ),
        {"valid": [Conversation.of(["I ’ m", "Ok"])]},
    ),
    "empathetic_dialogues": (
        tar_of(
            {
                "x/train.csv": 'header\na,1,sad,p,0,"Lone_comma_ quote,,\n'
                "a,2,sad,p,1,Oh,,,x|y\nb,1,sad,p,0,Last,,"
            }
        ),
        {"train": [Conversation.of(['"Lone, quote', "Oh"]), Conversation.of(["Last"])]},
    ),
    "personachat": (
        tar_of(
            {
                "x/train_self_original.txt": "1 your persona: I ski.\n2 your persona: I run.\n"
                "3 __SILENCE__\tHi\t\ta|b\n4 Yo\tBye\n1 your persona: I sew.\n2 Hey\tHo\n"
            }
        ),
        {
            "train": [
                Conversation(
                    (Turn("Hi", "I ski. I run."), Turn("Yo"), Turn("Bye", "I ski. I run."))
                ),
                Conversation((Turn("Hey"), Turn("Ho", "I sew."))),
            ]
        },
    ),
}


def read(name, source, folder):
    return {split: list(chats) for split, chats in builders.splits(name, source, folder).items()}


@pytest.mark.parametrize("name", FIXTURES)
def test_an_archive_reads_packed_unpacked_and_through_tfds_load(name, tmp_path):
    data, expected = FIXTURES[name]
    (archive := tmp_path / "archive").write_bytes(data)
    unpacked = unpack([archive], tmp_path / "unpacked")
    assert read(name, archive, tmp_path / "a") == read(name, unpacked, tmp_path / "b") == expected
    loaded = import_tfds().load(name, data_dir=tmp_path / "c", builder_kwargs={"source": archive})
    assert {split: len(loaded[split]) for split in loaded} == {
        s: len(c) for s, c in expected.items()
    }


def test_every_corpus_is_downloaded_over_https():
    corpora = builders.ConversationBuilder.__subclasses__()
    assert {url.partition(":")[0] for corpus in corpora for url in corpus.urls} == {"https"}


def test_tfds_never_serves_a_changed_archive_stale(tmp_path):
    for word in ("old", "new"):
        (tmp_path / "a.zip").write_bytes(zip_of({"dialogues_test.txt": f"{word} __eou__"}))
        assert read("dailydialog", tmp_path / "a.zip", tmp_path / "data") == {
            "test": [Conversation.of([word])]
        }


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"<html>Not found</html>", "not a whole zip or tar archive"),
        (tar_of({"big": str(list(range(50_000)))})[:30_000], "cut short"),
        (zip_of({"other.txt": "x"}), "holds none of the files"),
        (tar_of({"../dialogues_test.txt": "x"}), "outside its own folder"),
    ],
    ids=["page", "cut", "other", "outside"],
)
def test_a_wrong_archive_is_refused(data, cause, tmp_path):
    (tmp_path / "a.zip").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read("dailydialog", tmp_path / "a.zip", tmp_path / "data")


@pytest.fixture
def server(monkeypatch):
    """Serves `server.body` on loopback, as every corpus's address. It can stop half way."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(server.status)
            self.send_header("Content-Length", str(len(server.body)))
            self.end_headers()
            self.wfile.write(server.body[: len(server.body) // 2] if server.cut else server.body)

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.status, server.cut = 200, False
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for builder in builders.ConversationBuilder.__subclasses__():
        monkeypatch.setattr(builder, "urls", (f"http://127.0.0.1:{server.server_port}/corpus",))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", ["personachat", "dailydialog"])
@pytest.mark.parametrize("fault", ["hash", "cut", "page", "status"])
def test_a_failed_download_says_what_to_do_and_a_later_one_works(
    name, fault, server, tmp_path, monkeypatch
):
    data, expected = FIXTURES[name]
    monkeypatch.setattr(builders.Personachat, "archive_sha256", hashlib.sha256(data).hexdigest())
    monkeypatch.setattr(
        builders.Dailydialog, "conversations_sha256", builders.conversations_digest(expected)
    )
    other = zip_of({"dialogues_test.txt": "other __eou__"})
    server.body = {"hash": other, "page": b"<html>Moved</html>"}.get(fault, data)
    server.cut, server.status = fault == "cut", 404 if fault == "status" else 200
    settings = DataSettings(name, dir=str(tmp_path))
    with pytest.raises(InputError, match=r"127\.0\.0\.1.*--config\.data\.source"):
        PreparedCorpus(settings)
    server.body, server.cut, server.status = data, False, 200
    assert PreparedCorpus(settings).splits.keys() == expected.keys()


def test_tensorflow_sees_no_accelerator(monkeypatch):
    calls = []
    monkeypatch.setattr(
        import_tensorflow().config, "set_visible_devices", lambda *a: calls.append(a)
    )
    import_tensorflow.__wrapped__()
    assert calls == [([], "GPU")]


@pytest.mark.parametrize("model", ["bctce", "hat"])
def test_either_model_trains_on_personachat_and_reads_the_persona(model, tmp_path):
    lines = (
        f"1 your persona: {record['document']}\n2 {record['turns'][0]}\t{record['turns'][1]}\n"
        for record in support.conversations(30)
    )
    (tmp_path / "a.tgz").write_bytes(tar_of({"train_self_original.txt": "".join(lines)}))
    changes = {"data.source": tmp_path / "a.tgz", "train.steps": 2, "train.batch_size": 5}
    config = dialogue_jax.get_config(f"{model}:personachat,tiny", changes)
    assert dialogue_jax.train(config, tmp_path / "run").examples == 10
    assert dialogue_jax.load(tmp_path / "run").reads_documents


def test_a_checksum_covers_only_each_turns_text_and_document():
    turns = (Turn("hi", "a film", "ann", False), Turn("hello", "", "bob"))
    expected = hashlib.sha256(b"test\0hi\0a film\0hello\0").hexdigest()
    assert builders.conversations_digest({"test": [Conversation(turns)]}) == expected
