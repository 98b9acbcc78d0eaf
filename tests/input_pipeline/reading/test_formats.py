"""Files as people save them give the same conversations as clean ones."""

import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.errors import InputError
from input_pipeline.reading.conversation import Conversation, Turn
from input_pipeline.reading.formats import read_conversations
from input_pipeline.storage import files

AWKWARD = [
    "NA",
    "null",
    "007",
    "</s>",
    "你好，世界！",
    "🙂",
    'say "hi", ok;\tfine',
    "two\nlines",
    "=1+1",
]
texts = st.sampled_from(AWKWARD) | st.text(
    st.characters(exclude_categories=["Cs", "Cc"]), min_size=1, max_size=8
)
texts = texts.map(lambda text: text.strip().lstrip("\ufeff")).filter(bool)
chats = st.lists(
    st.tuples(st.lists(texts, min_size=1, max_size=4), st.just("") | texts), min_size=1, max_size=4
)
savings = st.tuples(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)


def read(folder, name, text, saving=("utf-8", "\n", False), **options):
    encoding, line_end, zipped = saving
    data = text.replace("\n", line_end).encode(encoding)
    path = folder / (f"{name}.GZ" if zipped else name)
    path.write_bytes(gzip.compress(data) if zipped else data)
    found = read_conversations(path, **options)
    return [Conversation(tuple(Turn(*turn[:2]) for turn in chat.turns)) for chat in found]


def as_messages(turns, document):
    said = [{"role": ("user", "assistant")[n % 2], "content": turn} for n, turn in enumerate(turns)]
    return {"messages": [{"role": "system", "content": document}, *said]}


@given(chats, savings, st.booleans(), st.sampled_from(["lines", "array", "indented"]))
def test_json(tmp_path, chats, saving, messages, layout):
    records = [
        as_messages(*chat) if messages else {"Turns": chat[0], "document": chat[1]}
        for chat in chats
    ]
    lines = "\n\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    text = (
        lines
        if layout == "lines"
        else json.dumps(records, indent=2 if layout == "indented" else None)
    )
    assert read(tmp_path, "a.JSON", f"\n{text}\n", saving) == [
        Conversation.of(*chat) for chat in chats
    ]


@given(
    chats, savings, st.sampled_from(",;\t"), st.sampled_from(["", "Exported chats\n\n", "sep=;\n"])
)
def test_tables(tmp_path, chats, saving, separator, title):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerow(["Conversation ID", " SPEAKER", "Message", "Document", ""])
    for number, (turns, document) in enumerate(chats):
        rows = [
            [number, "AB"[n % 2], turn, "" if n else document, ""] for n, turn in enumerate(turns)
        ]
        writer.writerows([*rows, [""] * 5, []])
    assert read(tmp_path, "a.csv", title + text.getvalue(), saving) == [
        Conversation.of(*c) for c in chats
    ]


@given(chats, savings)
def test_eou_text(tmp_path, chats, saving):
    chats = [[turn.replace("\n", " ") for turn in turns] for turns, _ in chats]
    text = "".join("".join(f"{turn} __eou__ " for turn in turns) + "\n\n" for turns in chats)
    assert read(tmp_path, "a.txt", text, saving) == [Conversation.of(turns) for turns in chats]


def test_rows_are_gathered_ordered_and_merged_by_speaker(tmp_path):
    text = "chat,turn,role,text,doc\nx,2,A,there,\ny,1,A,other,\nx,1,A,hi,one\nx,10,B,bye,two\n"
    first = Conversation((Turn("hi there", "one"), Turn("bye", "two")))
    assert read(tmp_path, "a.csv", text) == [first, Conversation.of(["other"])]


def test_unusual_columns_and_encodings_can_be_named(tmp_path):
    options = {"columns": "conversation=Ticket,text=Note", "encoding": "windows-1252"}
    found = read(
        tmp_path, "a.csv", "Ticket;Note;Text\n1;café;x\n", ("cp1252", "\r\n", False), **options
    )
    assert found == [Conversation.of(["café"])]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.jsonl", '{"turns": ["a"]}\n\n{"turns": ["a"\n', "line 3: not valid JSON"),
        ("a.json", '[\n{"turns": ["a"]},\n{"turns": "ab"}\n]', 'line 3: "turns" must be a list'),
        ("a.json", '[\n{"turns": ["a"]},\n', "closed by"),
        ("a.json", '[\n{"turns": ["a"]}]\n[{"turns": ["b"]}]', "one array"),
        ("a.jsonl", '{"turns": ["a", null]}', "line 1: each of"),
        ("a.jsonl", '{"turns": []}', "line 1: the conversation has no turns"),
        ("a.jsonl", '{"text": "a"}', "no conversation under 'text'"),
        ("a.jsonl", '{"turns": ["\\ud800"]}', "not a text character"),
        ("a.jsonl", '{"messages": [{"role": "user"}]}', "line 1: each message"),
        pytest.param("a.jsonl", '{"turns": ' + "[" * 500_000, "nested too deep", id="deep"),
        pytest.param(
            "a.jsonl", json.dumps({"turns": ["a" * 200_001]}), "limit of 200,000", id="long"
        ),
        ("a.csv", "a,b\n1,2\n", "line 1: found no conversations under the headers 'a', 'b'"),
        ("a.csv", "chat,text,message\n1,a,b\n", "line 2: 'text' and 'message' could each be"),
        ("a.csv", "chat,text\n1,a\n1,well, no\n", "line 3: 3 cells"),
        ("a.csv", "chat,text,\n1,well, no\n", "line 2: 3 cells"),
        ("a.csv", "chat,text\n1,a\nb\n", "line 3: 1 cells"),
        ("a.csv", "chat,text\n,a\n1,b\n", "line 2: the conversation cell is empty"),
        ("a.csv", 'chat,text\n1,"open\n1,b\n', "line 2: a cell starts with a quote"),
        ("a.tsv", 'chat\ttext\n1\t"open\n1\tlost\n2\tshut"\n', "line 2: a quoted cell holds"),
        ("a.txt", "a __eou__ b __eou__\nc\n", "line 2: no __eou__"),
        ("a.csv", "Is it in?,It is.\nWhen?,Now.\n", "if these are data, add a header"),
        ("a.jsonl", '{"text": "[INST] a [/INST] b"}', 'needs a speaker such as "User:"'),
        ("a.yml", "conversations:\n- - a\n  - b\n", "save it as JSON"),
        ("a.xlsx", "PK", "save it as CSV"),
        ("a.zip", "PK\x03\x04\x14\x00", "zip archive.*unpack it"),
        ("a.parquet", "PAR1 and no more", "cannot be read as Parquet"),
        ("a.json", '{"train": [["a", "b"]], "test": [["c", "d"]]}', "a file of its own"),
        ("a.jsonl", '{"turns": ["a"], "messages": ["b"]}', "could each be the turns"),
        ("a.jsonl", '{"prompt": "a", "answer": ["b", "c"]}', "several replies"),
        ("a.jsonl", '[{"role": "user", "content": [{"image_url": "x"}]}]', "other than text"),
        ("a.csv", "id,dialog\n1,['a' 'b']\n", "line 2: found no conversation under"),
        ("a.csv", "chat,turn,text\n1,first,a\n", "line 2: the turn 'first' is no number"),
        ("a.csv", "chat,time,text\n1,3 hours ago,a\n", "line 2: '3 hours ago' cannot be read"),
        ("a.csv", "chat,date,text\n1,1/2/2026,a\n1,2/1/2026,b\n", "line 2: .*day or the month"),
        ("a.csv", "chat,date,text\n1,1/20/2026,a\n1,20/1/2026,b\n", "some dates have the day"),
        ("a.txt", "User: a\nBot: b\n\nmore\n", "line 4: a conversation starts here"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_place_and_cause(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause) as error:
        read(tmp_path, name, text)
    assert name in str(error.value)


def test_an_unknown_encoding_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match="line 2: not utf-8 text"):
        read(tmp_path, "a.csv", "chat,text\n1,café\n", ("cp1252", "\n", False))


def test_a_cut_or_oversized_gzip_file_is_refused(tmp_path, monkeypatch):
    data = gzip.compress(b'{"turns": ["a"]}\n' * 1000)
    (tmp_path / "cut.jsonl.gz").write_bytes(data[:-20])
    with pytest.raises(InputError, match="cut short"):
        list(read_conversations(tmp_path / "cut.jsonl.gz"))
    monkeypatch.setattr(files, "MAX_FILE_CHARACTERS", 100)
    with pytest.raises(InputError, match="line 6: past the limit"):
        read(tmp_path, "big.jsonl", '{"turns": ["a"]}\n' * 1000, ("utf-8", "\n", True))
