import io
import json
import os
import threading
from dataclasses import replace

import matplotlib
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from input_pipeline.errors import InputError
from input_pipeline.library import files, library, snapshot
from input_pipeline.library.extraction import extracted
from input_pipeline.library.library import Library, open_library
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.reading.conversation import Conversation
from input_pipeline.settings import DataSettings

ARTICLES = {
    "refunds.txt": "Refunds\nYou can return a parcel within 30 days. A refund takes 5 days.",
    "account/password.md": "# Reset your password\nOpen **Settings** and choose a new password.",
    "shipping.html": "<h1>Shipping</h1><p>Shipping to Canada costs $12. We ship on Mondays.</p>",
}
NOT_FOUND = "Please write to us about a refund."


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "articles/account").mkdir(parents=True)
    for name, text in ARTICLES.items():
        (tmp_path / "articles" / name).write_text(text)
    return tmp_path / "articles"


def ask(articles, *turns, document=""):
    return articles.ground([Conversation.of(turns, document)], NOT_FOUND)[0]


def pdf_of(text):
    figure, file = Figure(), io.BytesIO()
    figure.text(0.1, 0.5, text)
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(file, format="pdf")
    return file.getvalue()


@pytest.mark.parametrize(
    ("turns", "name"),
    [
        (["How long do refunds take?"], "refunds.txt"),
        (["I forgot my PASSWORD"], "account/password.md"),
        (["Do you ship to Canada?", "Yes.", "How much is it?"], "shipping.html"),
        (["Do you ship to Canada?", "On which day?", "tomorrow"], "shipping.html"),
        (["Do you ship to Canada?", "Yes.", "How do I reset my password?"], "account/password.md"),
        (["Who won the cup?", NOT_FOUND, "Do you ship?", "Yes.", "Thanks!"], "shipping.html"),
    ],
)
def test_a_conversation_is_followed_from_article_to_article(folder, turns, name):
    assert ask(Library(folder), *turns).document_name == name


@pytest.mark.parametrize(
    "turns",
    [
        ["Who won the World Cup?"],
        ["Hello, what is the capital of France?"],
        ["write a poem on cats"],
        ["Do you ship to Canada?", "Yes.", "What should I cook tonight?"],
        ["Do you ship to Canada?", "Yes.", "Is it going to rain?"],
        ["Who won the cup?", NOT_FOUND, "the football cup"],
    ],
)
def test_what_no_article_bears_on_is_off_topic(folder, turns):
    found = ask(Library(folder), *turns)
    assert (found.is_off_topic, found.conversation.document) == (True, "")


@pytest.mark.parametrize(
    "greeting",
    ["Hi", "Hello there!", "Good morning, how are you?", "thanks, bye", "Can you help me?", "你好"],
)
def test_a_greeting_is_not_off_topic(folder, greeting):
    assert not ask(Library(folder), greeting).is_off_topic


def test_a_question_that_refers_back_needs_less_support(folder):
    (folder / "manual.txt").write_text("Nothing of note is here. " * 1000 + "Prices vary.")
    articles, before = Library(folder), ["Do you ship to Canada?", "Yes."]
    assert not ask(articles, *before, "What are those prices?").is_off_topic
    assert ask(articles, *before, "What are prices?").is_off_topic


def test_a_conversations_own_document_comes_first(folder):
    for source in (folder, folder / "refunds.txt"):
        found = ask(open_library(source), "Who pays for shipping to Mars?", document="Mine.")
        assert found == (Conversation.of(["Who pays for shipping to Mars?"], "Mine."), None, False)


@given(st.lists(st.text(), min_size=1, max_size=30))
def test_any_turns_get_a_whole_article_or_none(folder, turns):
    found = ask(open_library(folder), *turns)
    name = found.document_name
    assert found.conversation.document == (extracted(name, ARTICLES[name].encode()) if name else "")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Café fees\r\nIt costs $5 & more.".encode("utf-8-sig")),
        ("a.TXT", "Café fees\nIt costs $5 & more.".encode("utf-16")),
        ("a.md", "---\ntitle: Café fees\nid: 7\n---\nIt [costs](x.md) *$5* & more.".encode()),
        (
            "a.html",
            "<meta charset=windows-1252><title>Café fees</title><style>p{}</style><body><nav>Home"
            "</nav><p>It <b>costs</b> $5 &amp; more.<script>x()</script><footer>Us".encode(
                "cp1252"
            ),
        ),
        ("a.pdf", pdf_of("Café fees\nIt costs $5 & more.")),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_each_format_gives_the_text_that_a_reader_sees(name, content):
    assert " ".join(extracted(name, content).split()) == "Café fees It costs $5 & more."


def test_each_skipped_file_is_named_once_with_its_reason(folder, caplog):
    skipped = {
        "logo.png": (b"\x89PNG", "not named .txt"),
        "old.txt": ("Café".encode("cp1252"), "not utf-8 text"),
        "blank.md": (b" \n", "holds no text"),
        "broken.pdf": (b"%PDF-1.4 and no more", "damaged"),
        "scan.pdf": (pdf_of(""), "such as a scan"),
    }
    for name, (content, _) in skipped.items():
        (folder / name).write_bytes(content)
    os.mkfifo(folder / "pipe.txt")
    articles = Library(folder)
    (folder / "new.txt").write_text("New")
    articles.refresh()
    for name, (_, reason) in (skipped | {"pipe.txt": (b"", "neither a file")}).items():
        (line,) = (message for message in caplog.messages if name in message)
        assert reason in line
    assert len(articles) == len(ARTICLES) + 1


def test_no_link_leads_out_of_the_folder(folder, tmp_path, caplog):
    (outside := tmp_path / "articles-private").mkdir()
    (outside / "salaries.txt").write_text("Salaries\nThe salaries are secret.")
    (folder / "file.txt").symlink_to("../articles-private/salaries.txt")
    (folder / "chain.txt").symlink_to("file.txt")
    (folder / "more").symlink_to(outside)
    (folder / "loop").symlink_to(".")
    (folder / ".salaries.txt").write_text("Salaries\nThe salaries are hidden.")
    (folder / "returns.txt").symlink_to("refunds.txt")
    articles = Library(folder)
    assert ask(articles, "What are the salaries?").is_off_topic
    assert len(articles) == len(ARTICLES) + 1
    assert "'chain.txt', 'file.txt', 'more': a link that leads out" in caplog.text


def test_a_file_that_becomes_a_link_after_the_listing_is_not_read(folder, tmp_path):
    (tmp_path / "secret.txt").write_text("Secret")
    listed = files.Listing.of(folder).files["refunds.txt"]
    (folder / "refunds.txt").unlink()
    (folder / "refunds.txt").symlink_to(tmp_path / "secret.txt")
    with pytest.raises(InputError, match="replaced"):
        listed.read()


def test_only_changed_content_is_read_again(folder, tmp_path, monkeypatch):
    cache, read = str(tmp_path / "cache"), []
    key = Library(folder, cache=cache).key
    monkeypatch.setattr(snapshot, "extracted", lambda *x: read.append(x[0]) or extracted(*x))
    (folder / "shipping.html").touch()
    assert (Library(folder, cache=cache).key, read) == (key, [])
    before = (folder / "refunds.txt").stat()
    (folder / "refunds.txt").write_text(ARTICLES["refunds.txt"].replace("30", "60"))
    os.utime(folder / "refunds.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Library(folder, cache=cache).key != key
    assert read == ["refunds.txt"]


def test_a_damaged_cache_is_made_again(folder, tmp_path):
    Library(folder, cache=str(tmp_path / "cache"))
    (file,) = (tmp_path / "cache/libraries").iterdir()
    file.write_bytes(file.read_bytes().replace(b"30 days", b"99 days"))
    found = ask(Library(folder, cache=str(tmp_path / "cache")), "Can I get a refund?")
    assert found.conversation.document == ARTICLES["refunds.txt"]


def test_the_next_reply_sees_an_edit(folder, caplog):
    articles = Library(folder)
    (folder / "refunds.txt").write_text("Refunds\nThere are no refunds.")
    assert ask(articles, "Can I get a refund?").conversation.document.endswith("no refunds.")
    (folder / "refunds.txt").unlink()
    assert ask(articles, "Can I get a refund?").is_off_topic
    folder.rename(folder.with_name("gone"))
    assert {ask(articles, "Do you ship?").document_name for _ in range(2)} == {"shipping.html"}
    assert caplog.text.count("stays as it was") == 1


def test_a_large_folder_is_watched_in_the_background(folder, monkeypatch):
    monkeypatch.setattr(library, "_FEW_FILES", 1)
    monkeypatch.setattr(library, "_SHORTEST_PAUSE", 0.01)
    articles, has_read = Library(folder), threading.Event()
    assert ask(articles, "Is there a warranty?").is_off_topic
    monkeypatch.setattr(library, "_report", lambda _: has_read.set())
    (folder / ".new").write_text("Warranty\nThe warranty lasts a year.")
    (folder / ".new").rename(folder / "warranty.txt")
    assert has_read.wait(60)
    assert ask(articles, "Is there a warranty?").document_name == "warranty.txt"


@pytest.mark.parametrize(
    "limit", ["MAX_ARTICLES", "MAX_TEXT_BYTES", "MAX_FOLDER_BYTES", "MAX_ENTRIES"]
)
def test_a_library_over_a_limit_is_refused(folder, monkeypatch, limit):
    monkeypatch.setattr(files, limit, 2)
    with pytest.raises(InputError, match="over a library's limit of 2 "):
        open_library(folder)


def test_a_folder_with_no_article_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no text, Markdown, HTML or PDF"):
        open_library(tmp_path)


def test_a_long_article_is_searched_in_parts(folder):
    text = "Nothing of note is here. " * 4000 + "The warranty lasts a year. " * 20
    (folder / "manual.txt").write_text(text)
    found = ask(Library(folder), "How long does the warranty last?")
    assert found.document_name == "manual.txt"
    assert found.conversation.document.endswith("lasts a year.")
    assert len(found.conversation.document) <= snapshot.PART_CHARACTERS


def test_a_corpus_gets_articles_and_only_training_looks_ahead(folder, tmp_path):
    (source := tmp_path / "chats").mkdir()
    records = [
        {"turns": ["Hello", "A refund takes 5 days."]},
        {"turns": ["Do you ship to Canada?", "Yes."]},
        {"turns": ["Do you ship to Canada?", "No."], "document": "Mine."},
    ]
    for name in ("train", "test"):
        (source / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    settings = DataSettings(source=str(source), library=str(folder))
    corpus = PreparedCorpus(settings)
    starts = {
        name: [split.text(number)[:5] for number in split.documents[split.reply_turns]]
        for name, split in corpus.splits.items()
    }
    assert starts == {"train": ["Refun", "Shipp", "Mine."], "test": ["", "Shipp", "Mine."]}
    moved = replace(settings, library=str(folder.rename(tmp_path / "moved")))
    assert PreparedCorpus(moved).key == corpus.key
    (tmp_path / "moved/refunds.txt").write_text("Refunds\nThere are none.")
    assert PreparedCorpus(moved).key != corpus.key
