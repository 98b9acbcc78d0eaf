"""Conversations are read as they are meant, in whichever layout they come."""

import json
import re
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dialogue_jax
from input_pipeline import corpora
from input_pipeline.corpora import custom
from input_pipeline.errors import InputError
from input_pipeline.reading import roles
from input_pipeline.reading.formats import read_conversations
from input_pipeline.reading.formats.records import conversation_of
from input_pipeline.settings import DataSettings
from input_pipeline.storage.cache import content_digest, digest
from tests.input_pipeline.reading import layouts
from tests.input_pipeline.reading.layouts import FILES, RECORDS, json_lines, said
from tests.input_pipeline.reading.test_formats import texts

POLICY = "Orders leave within a week. We take all cards."
CHATS = [(["Where is it?", "It left.", "When?", "On Monday."], POLICY), (["Hi", "Hello"], "")]
exchanges = st.lists(st.tuples(texts, texts), min_size=1, max_size=3)
chats = st.lists(
    st.tuples(exchanges.map(lambda pairs: list(sum(pairs, ()))), st.just("") | texts),
    min_size=1,
    max_size=3,
)


@pytest.fixture
def read(tmp_path):
    """Gives a file's conversations as training takes them."""

    def read(name, content, **options):
        path = tmp_path / name
        content = json_lines(content) if isinstance(content, list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(custom.splits(path, DataSettings(**options), undivided=True)["test"])

    return read


def replies(conversations):
    return [turn.text for c in conversations for turn in c.turns[1:] if turn.is_target]


def spoken(conversations):
    return [[turn.text for turn in c.turns] for c in conversations]


@pytest.mark.parametrize("name", FILES)
@settings(max_examples=20)
@given(chats)
def test_every_layout_reads_back_the_same(read, name, chats):
    found = read(name, FILES[name](chats))
    assert spoken(found) == [turns for turns, _ in chats]
    assert replies(found) == [reply for turns, _ in chats for reply in turns[1::2]]
    for conversation, (_, document) in zip(found, chats, strict=True):
        assert {turn.document for turn in conversation.turns[1:]} == {document}


def test_generate_and_python_take_every_layout(trained, tmp_path, cli):
    responder = dialogue_jax.load(trained("bctce"))
    expected = responder.replies(layouts.each("messages", CHATS))
    for layout in RECORDS:
        assert responder.replies(layouts.each(layout, CHATS)) == expected
    for name in ("newest first.csv", "transcript.txt", "messages.parquet"):
        (tmp_path / name).write_bytes(FILES[name](CHATS))
        output = cli("generate", f"--workdir={trained('bctce')}", f"--input={tmp_path / name}")[1]
        assert [json.loads(line)["reply"] for line in output.splitlines()] == expected


@pytest.mark.parametrize(
    ("name", "content", "turns", "learnt"),
    [
        ("a.csv", "Question,Answer\nq,a\n", "qa", "a"),
        ("a.csv", "Context,Response\nq,a\n", "qa", "a"),
        ("a.tsv", "Customer\tAgent\nq\ta\n", "qa", "a"),
        ("a.csv", "chat,message,response\n1,q,a\n1,r,b\n", "qarb", "ab"),
        ("a.csv", "chat,agent,message\n1,Ann,q\n1,Ann,a\n", "qa", "a"),
        ("a.csv", "chat,role,text\n1,user,q\n,,r\n,bot,a\n", ["q r", "a"], "a"),
        ("a.csv", "chat,direction,text\n1,customer,q\n1,agent,a\n1,customer,r\n", "qar", "a"),
        ("a.jsonl", [{"instruction": "q", "input": "r", "output": 42}], ["q\nr", "42"], ["42"]),
        ("a.jsonl", [{"context": ["q", "a", "r"], "response": "b"}], "qarb", "b"),
        ("a.jsonl", [{"prompt": said("qar"), "completion": said(" b")[1:]}], "qarb", "b"),
        ("a.jsonl", [{"query": "q", "response": "a", "history": [[]]}], "qa", "a"),
        ("a.jsonl", [{"text": "### Human: q### Assistant: a"}], "qa", "a"),
        ("a.jsonl", [[{"text": text, "condition": "joy"} for text in "qar"]] * 2, "qar", "ar"),
        ("a.json", [said("qar")], "qar", "a"),
        ("a.json", [{"conversations": [["q", "a", "r"]]}], "qar", "ar"),
        ("a.txt", "q\na\nr\n===\n", "qar", "ar"),
        ("a.txt", "Q: q\nA: a\nQ: r\n===\n", "qar", "a"),
        ("a.txt", "1/3/26, 10:00 - Ann: q\n1/3/26, 10:01 - Bo Li: a\n", "qa", "a"),
        ("a.txt", "[10:00] User: q\n[10:01] Bot: a\nStep 1: b\n", ["q", "a\nStep 1: b"], None),
        ("a.txt", "[10:00] Ann joined\n[10:00] Ann: q\n[10:01] +44 7700 900123: a\n", "qa", "a"),
        ("a.txt", "Chat 1:\nuser1:\nq\n\nuser2:\na\n\n\nuser1: r\n", "qa", "a"),
        ("a.txt", "q\na\n\nr\nb\n", "qa", "a"),
        ("a.csv", "text\nUser: q AI: a User: r\n", "qar", "a"),
        ("a.csv", 'dialogue\n"#Person1#: q\n#Person2#: a"\n', "qa", "a"),
        ("a.csv", "chat,direction,text\n1,inbound,q\n1,outbound,a\n1,inbound,r\n", "qar", "a"),
        ("a.csv", "chat,is_bot,text\n1,FALSE,q\n1,TRUE,a\n1,FALSE,r\n", "qar", "a"),
        ("a.csv", "chat,from,text\n-,,\n1,User:,q\n1,ａｉ.,a\n1,**user**,r\n", "qar", "a"),
        ("a.csv", "chat,queue,text\n1,support,q\n1,support,a\n1,support,r\n", "qar", "ar"),
        ("a.jsonl", [{"id": 1, "data": ["q", "a"]}] * 2, "qa", "a"),
        ("a.jsonl", [{"prompt": "q", "chosen": said("qa"), "rejected": said("qb")}], "qa", "a"),
        ("a.jsonl", [{"prompt": "q", "completion": "a", "label": False}], "qa", ""),
        ("a.jsonl", [{"conv_id": 1, "history": [*"qar"], "candidates": [*"xb"]}] * 2, "qarb", "b"),
        ("a.json", [{"faq": [{"question": "q", "answer": "a"}] * 2}], "qa", "a"),
        ("a.json", [{"question": ["q", "r"], "answer": ["a", "b"]}], "qa", "a"),
        ("a.json", [{"question": {"0": "q", "1": "r"}, "answer": {"0": "a", "1": "b"}}], "qa", "a"),
    ],
)
def test_more_layouts_that_people_bring(read, name, content, turns, learnt):
    found = read(name, content)[:1]
    assert spoken(found) == [list(turns)]
    assert replies(found) == list(turns[1:] if learnt is None else learnt)


@pytest.mark.parametrize(
    ("speakers", "repliers"),
    [
        ("ann,support agent", "support agent"),
        ("customer 1,bo", "bo"),
        ("customer,customer care", "customer care"),
        ("ann,bo (agent)", "bo (agent)"),
        ("end-user,bot,admin,note", "bot,admin"),
        ("user,system", "system"),
        ("customer,system,bo", "bo"),
        ("agent_1,agent_2", ""),
        ("user1,user2", ""),
        ("abbot,magenta", ""),
    ],
)
def test_roles_are_told_from_names(speakers, repliers):
    assert roles.repliers(speakers.split(",")) == set(repliers.split(",")) - {""}


def test_a_conversations_number_is_the_same_in_full_width_digits(read):
    (chat,) = read("chats.csv", "conversation,speaker,text\n１,customer,Hi\n1,agent,Hello\n")
    assert [turn.text for turn in chat.turns] == ["Hi", "Hello"]


def test_rows_that_name_no_conversation_are_one_only_when_asked(read):
    rows = "AuthorID,Author,Content\n1,Ann,q\n2,Bo,a\n"
    with pytest.raises(InputError, match=r"columns=conversation=NAME \(an empty NAME"):
        read("a.csv", rows)
    assert spoken(read("a.csv", rows, columns="conversation=")) == [["q", "a"]]


def test_a_collections_document_serves_its_conversations_and_further_turns_are_named(read, caplog):
    chats = [{"turns": ["q", "a"]}, {"turns": ["q", "a"], "document": "Its own."}]
    for key in ("conversations", "data"):
        found = read("a.json", [{"document": POLICY, key: chats}])
        assert [each.turns[1].document for each in found] == [POLICY, "Its own."]
    assert not caplog.text
    read("a.csv", "response,context,context/0\nb,r,a\n")
    assert "not reading 'context/0'" in caplog.text


def test_roles_weights_and_the_speaker_setting_choose_the_replies(read):
    messages = said("qarb")
    assert replies(read("a.jsonl", [messages] * 2, speaker="all")) == list("arb" * 2)
    assert replies(read("a.jsonl", [messages] * 2, speaker="User")) == list("rr")
    with pytest.raises(InputError, match="names 'ann', but its speakers are assistant, user"):
        read("a.jsonl", [messages], speaker="Ann")
    messages.insert(3, {"role": "assistant", "content": "No idea.", "weight": 0})
    for speaker, learnt in (("", "ab"), ("all", "arb")):
        found = read("a.jsonl", [{"messages": messages}], speaker=speaker)
        assert replies(found) == list(learnt) and "No idea." in spoken(found)[0]
    unanswered = [*said("q"), {"role": "system", "content": POLICY}, *said("r")]
    assert replies(read("a.jsonl", [{"messages": unanswered}])) == []


def test_a_tools_output_is_the_document_from_there_on():
    call = {"role": "assistant", "content": "One moment.", "tool_calls": [{}]}
    results = [{"role": "tool", "content": text} for text in ("one", {"left": "Monday"})]
    asked = [{"role": "system", "content": "Be brief."}, *said("q"), call, *results]
    turns = conversation_of([*asked, {"role": "assistant", "content": "a"}]).turns
    found = 'one\n{"left": "Monday"}'
    assert [turn.document for turn in turns] == ["Be brief.", "Be brief.", found]
    awaited = conversation_of(asked).awaiting_reply().turns[-1]
    assert (awaited.document, awaited.speaker) == (found, roles.ASSISTANT)


@pytest.mark.parametrize(
    ("times", "order"),
    [
        (["2026-03-01T10:00:00+02:00", "2026-03-01T09:30:00Z", "2026-03-01T09:00:00Z"], "acb"),
        (["1772359380000", "1772359320000", "1772359260000"], "cba"),
        (["46082.5", "46082.4", "46082.45"], "bca"),
        (["Mar 1 2026 1:00 PM", "Mar 1 2026 12:30 PM", "28 February 2026 23:00"], "cba"),
        (["Tue Oct 31 22:10:47 +0000 2017", "Tue Oct 31 22:10:46 +0000 2017", ""], "cba"),
        (["01/02/2026 10:01", "01/02/2026 10:00", "01/02/2026 10:02"], "bac"),
        (["02/03/2026", "13/02/2026", "01/04/2026"], "bac"),
        (["10:01", "10:00", "10:00"], "cba"),
        (["23:58", "23:59", "00:01"], "abc"),
        (["3.5", "1.2", "morning"], "abc"),
    ],
)
def test_rows_are_ordered_by_time(read, times, order):
    rows = layouts.table(
        [{"chat": 1, "time": t, "text": x} for t, x in zip(times, "abc", strict=True)]
    )
    assert spoken(read("a.csv", rows)) == [list(order)]
    assert spoken(read("a.csv", rows, columns="time=")) == [list("abc")]


def test_dates_beside_times_nanoseconds_and_lists_that_run_backwards(read, tmp_path):
    rows = "chat,date,time,text\n1,2026-03-02,00:01,b\n1,2026-03-01,23:59,a\n"
    assert spoken(read("a.csv", rows)) == [["a", "b"]]
    times = pa.array([1772359380000000001, 1772359320000000001], pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({"chat": [1, 1], "sent": times, "text": ["b", "a"]}), tmp_path / "a.pq")
    assert spoken(read_conversations(tmp_path / "a.pq")) == [["a", "b"]]
    sent = [{"sender_name": x, "timestamp_ms": 10**12 + ord(x), "content": x} for x in "ba"]
    assert spoken([conversation_of({"messages": sent})]) == [["a", "b"]]


@pytest.mark.parametrize("key", ["knowledge", "Documents", "article", "context", "persona"])
def test_a_document_is_read_under_its_usual_names(read, key, caplog):
    (found,) = read("a.jsonl", [{"messages": layouts.chat("qa", "Be brief."), key: POLICY}])
    assert found.turns[1].document == f"{POLICY}\nBe brief."
    (found,) = read("a.csv", f"prompt,reply,{key}\nq,a,{POLICY}\n")
    assert found.turns[1].document == POLICY and not caplog.text


@pytest.mark.parametrize(
    "name", ["refunds.txt", "Refunds. A guide.pdf", "Refunds", "https://a.b/c"]
)
def test_what_only_looks_like_a_document_is_named_and_not_read(read, name, caplog):
    question, answer = said("qa")
    messages = [question, answer | {"evidence": POLICY * 2}]
    system = {"role": "system", "content": POLICY * 3}
    (found,) = read("a.jsonl", [{"article": name, "messages": [system, *messages]}])
    assert found.turns[1].document == POLICY * 3 and not caplog.text
    (found,) = read("a.jsonl", [{"article": name, "messages": messages}])
    assert not found.turns[1].document
    assert "columns=document=article" in caplog.text and "document=evidence" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "shown"),
    [
        ("a.csv", "Export\nRef,Who,Note\n7,user,Is it in?\n7,bot,It is.\n", "'Ref', 'Who', 'Note'"),
        ("a.csv", "c_id;role;message\n7;user;Is it in?\n7;bot;It is.\n", "'c_id', 'role'"),
        ("a.csv", "Was asked,Was said\nIs it in?,It is.\n", "'Was asked', 'Was said'"),
        ("a.jsonl", [{"id": "x", "question": "Is it in?", "solution": "It is."}], "'solution'"),
        ("a.jsonl", [{"turns": said(["Is it in?", "It is."], "who", "line")}], "'who', 'line'"),
        (
            "a.json",
            [{"t_0": {"stars": 5, "log": said(["Is it in?", "It is."], "agent", "message", "xy")}}],
            "in 't_0', found no conversation under 'stars', 'log'",
        ),
    ],
)
def test_a_complaint_shows_the_names_found_and_an_option_that_reads_them(
    read, name, content, shown
):
    with pytest.raises(InputError, match=shown) as error:
        read(name, content)
    (columns,) = shlex.split(re.split("--config.data.columns=", str(error.value))[1])
    assert spoken(read(name, content, columns=columns)) == [["Is it in?", "It is."]]


def test_a_request_needs_no_reply_and_a_misspelt_key_is_named(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("id,question\n1,q\n")
    (tmp_path / "a.jsonl").write_text('{"id": 1, "prompt": "q"}')
    assert spoken(read_conversations(tmp_path / "a.csv")) == [["q"]]
    assert spoken(read_conversations(tmp_path / "a.jsonl", columns="document=polcy")) == [["q"]]
    assert "has no key 'polcy'" in caplog.text


def test_runs_of_the_first_release_read_their_files_as_they_did(read, tmp_path):
    old = {"speaker": "all", "reader_version": 1}
    messages = [*said("qa"), {"role": "tool", "content": "t"}, *said(["", "b"])]
    messages[1]["weight"] = 0
    (found,) = read("a.jsonl", [{"messages": messages, "knowledge": POLICY}], **old)
    assert replies([found]) == ["a", "t", "", "b"] and not found.turns[-1].document
    rows = f"chat,time,text,article\n1,10:01,b,{POLICY}\n1,10:00,a,\n"
    assert [turn[:2] for turn in read("a.csv", rows, **old)[0].turns] == [("b", ""), ("a", "")]
    assert spoken(read("b.csv", "prompt,reply\nq,a\n", **old)) == [["q", "a"]]

    source = tmp_path / "a.csv"
    released = digest({"all": content_digest(source)}, "utf-8", "")
    assert corpora.fingerprint(DataSettings(source=str(source), **old)) == released
    assert corpora.fingerprint(DataSettings(source=str(source), speaker="all")) != released
