"""Writers of the same conversations in every layout.

A conversation is its turns, which go from a customer to an agent and back, and its document.
"""

import csv
import datetime
import io
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq

START = datetime.datetime(2026, 3, 13, 11, 58)


def said(turns, speaker="role", text="content", names=("user", "assistant")):
    return [{speaker: names[n % 2], text: turn} for n, turn in enumerate(turns)]


def chat(turns, document):
    return [{"role": "system", "content": document}] * bool(document) + said(turns)


def couples(turns):
    return [list(couple) for couple in zip(turns[::2], turns[1::2], strict=True)]


def with_tool(turns, document):
    question, *rest = said(turns)
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "find"}}]}
    return {"messages": [question, call, {"role": "tool", "content": document}, *rest]}


def with_tool_parts(turns, document):
    question, *rest = said([[{"type": "text", "text": turn}] for turn in turns])
    call = {"role": "assistant", "content": [{"type": "tool_use", "name": "find"}]}
    result = {"role": "user", "content": [{"type": "tool_result", "content": document}]}
    return {"messages": [question, call, result, *rest]}


def gemini(turns, document):
    contents = said([[{"text": turn}] for turn in turns], text="parts", names=("user", "model"))
    return {"systemInstruction": {"parts": [{"text": document}]}, "contents": contents}


def alpaca(turns, document):
    *history, (instruction, output) = couples(turns)
    pair = {"instruction": instruction, "input": "", "output": output}
    return pair | {"history": history, "system": document}


def by_columns(turns, document):
    speakers = [("USER", "SYSTEM")[n % 2] for n in range(len(turns))]
    return {"turns": {"speaker": speakers, "utterance": turns}, "doc": document}


def transcript(turns, document):
    lines = (f"{('Customer', 'Agent')[n % 2]}: {turn}\n" for n, turn in enumerate(turns))
    return f"Document: {document}\n" * bool(document) + "".join(lines)


RECORDS = {
    "messages": lambda *given: {"messages": chat(*given)},
    "bare list": chat,
    "tool": with_tool,
    "tool parts": with_tool_parts,
    "sharegpt": lambda turns, document: {
        "conversations": said(turns, "from", "value", ("human", "gpt")),
        "system": document,
    },
    "gemini": gemini,
    "alpaca": alpaca,
    "by columns": by_columns,
    "typed": lambda turns, document: {
        "messages": said(turns, "type", names=("human", "ai")),
        "knowledge": [{"title": "Help", "text": document}],
    },
    "list of pairs": lambda turns, document: {
        "conversation": [{"input": a, "output": b} for a, b in couples(turns)],
        "document": document,
    },
    "speaker and text": lambda turns, document: {
        "dialog": [list(message.values()) for message in said(turns)],
        "passage": document,
    },
    "speaker as key": lambda turns, document: {
        "chat": [{message["role"]: message["content"]} for message in said(turns)],
        "document": document,
    },
    "transcript in a string": lambda *given: {"text": transcript(*given)},
}


def rows(chats):
    return [
        {"conversation_id": number, "created_at": START + datetime.timedelta(minutes=n)}
        | message
        | {"document": document}
        for number, (turns, document) in enumerate(chats)
        for n, message in enumerate(said(turns, "author", "body", ("Customer", "Agent")))
    ]


def newest_first(chats, form="%Y-%m-%d %H:%M:%S"):
    latest = sorted(
        rows(chats), key=lambda row: (row["conversation_id"], START - row["created_at"])
    )
    return [row | {"created_at": row["created_at"].strftime(form)} for row in latest]


def shuffled(chats):
    numbered = [
        row | {"Utterance_ID": float(n), "created_at": ""} for n, row in enumerate(rows(chats))
    ]
    random.Random(0).shuffle(numbered)
    return sorted(numbered, key=lambda row: row["conversation_id"])


def merged(chats):
    blank = {"conversation_id": "", "document": ""}
    return [row if row["created_at"] == START else row | blank for row in rows(chats)]


def exchanges(chats):
    return [
        {"Ticket ID": number, "Question": question, "Answer": answer, "Passage": document}
        for number, (turns, document) in enumerate(chats)
        for question, answer in couples(turns)
    ]


def json_lines(records):
    return "".join(json.dumps(x, ensure_ascii=False, default=str) + "\n" for x in records).encode()


def table(records):
    text = io.StringIO()
    writer = csv.DictWriter(text, records[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode()


def parquet(records):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), file)
    return file.getvalue()


def each(layout, chats):
    return [RECORDS[layout](*given) for given in chats]


def keyed(chats):
    records = {f"t_{n}": record for n, record in enumerate(each("messages", chats))}
    return json.dumps(records, indent=1).encode()


FILES = {
    **{f"{name}.jsonl": lambda chats, x=name: json_lines(each(x, chats)) for name in RECORDS},
    "bare lists.json": lambda chats: json.dumps(each("bare list", chats), indent=1).encode(),
    "keyed.json": keyed,
    "wrapped.json": lambda chats: json_lines([{"version": 1, "data": each("alpaca", chats)}]),
    "rows.jsonl": lambda chats: json_lines(rows(chats)),
    "rows.csv": lambda chats: table(rows(chats)),
    "newest first.csv": lambda chats: table(newest_first(chats)),
    "american.csv": lambda chats: table(newest_first(chats, "%m/%d/%Y %I:%M %p")),
    "european.csv": lambda chats: table(newest_first(chats, "%d.%m.%y %H:%M")),
    "shuffled.csv": lambda chats: table(shuffled(chats)),
    "merged.csv": lambda chats: table(merged(chats)),
    "exchanges.csv": lambda chats: table(exchanges(chats)),
    "json in cells.csv": lambda chats: table([{"messages": json.dumps(chat(*c))} for c in chats]),
    "python in cells.csv": lambda chats: table([{"id": 1, "dialog": chat(*c)} for c in chats]),
    "transcript.txt": lambda chats: "\n".join(transcript(*given) for given in chats).encode(),
    "messages.parquet": lambda chats: parquet(each("tool", chats)),
    "rows.parquet": lambda chats: parquet(rows(chats)),
}
