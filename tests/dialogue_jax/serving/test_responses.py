"""The responses protocol, through the official client and against its types."""

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.dialogue_jax.serving.conftest import ASKING

QUESTION = {"role": "user", "content": [{"type": "input_text", "text": "Which word?"}]}
INPUT = [*ASKING[:3], QUESTION]


def test_the_output_of_one_response_is_input_to_the_next(client):
    options = {"model": "bctce", "instructions": "Word: tiger."}
    first = client.responses.create(input=ASKING[1]["content"], **options)
    assert first.output_text == "Fine."
    second = client.responses.create(input=[ASKING[1], *first.output, QUESTION], **options)
    Response.model_validate(second.to_dict())
    assert (second.output_text, second.status) == ("It is tiger.", "completed")
    assert second.sources == [{"text": "Word: tiger.", "document": None}]
    assert second.usage.input_tokens > first.usage.input_tokens > second.usage.output_tokens > 0


def test_a_stream_has_the_protocols_events_in_order(client):
    events = list(client.responses.create(model="bctce", input=INPUT, stream=True))
    TypeAdapter(list[ResponseStreamEvent]).validate_python([event.to_dict() for event in events])
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [event.type.removeprefix("response.") for event in events] == [
        *("created", "in_progress", "output_item.added", "content_part.added"),
        *["output_text.delta"] * 3,
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]


def test_the_clients_stream_helper_gathers_the_text_and_the_sources(client):
    with client.responses.stream(model="bctce", input=INPUT) as stream:
        grown = [x.snapshot for x in stream if x.type == "response.output_text.delta"]
        final = stream.get_final_response()
    assert grown == ["It", "It is", "It is tiger."]
    assert (final.output_text, final.sources[0]["text"]) == ("It is tiger.", "Word: tiger.")


def test_a_reply_that_meets_its_limit_is_incomplete(client):
    *_, last = client.responses.create(model="x", input=INPUT, max_output_tokens=2, stream=True)
    assert last.type == "response.incomplete"
    assert last.response.incomplete_details.reason == "max_output_tokens"
    assert last.response.usage.output_tokens == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id: this server stores nothing"),
        ({"conversation": "conv_1"}, "conversation: this server stores nothing"),
        ({"background": True}, "background"),
        ({"tools": [{"type": "web_search"}]}, "tools"),
        ({"text": {"format": {"type": "json_object"}}}, "text.format"),
        ({"input": []}, "at least 1"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input.0.role"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "than text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_done_is_refused(client, options, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        client.responses.create(**{"model": "bctce", "input": INPUT} | options)
