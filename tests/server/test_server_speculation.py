"""`serve --speculate`: the same answers, with the drafts in `usage` and /metrics."""

from server_process import TEMPLATE

PROMPT = " I am sure, sir, that you are very good." * 3


def test_answers_stay_and_drafts_are_counted(serve):
    body = {"prompt": [PROMPT, "It was"], "n": 2, "max_tokens": 60, "logprobs": 2, "ignore_eos": True}
    body |= {"temperature": 0.3, "seed": 1}
    flags = ("--dtype", "f32", "--device", "cpu")
    with serve(*flags) as plain, serve(*flags, "--speculate", 4) as server:
        expected, answer = plain.complete(**body), server.complete(**body)
        assert answer["choices"] == expected["choices"]
        drafts = answer["usage"].pop("completion_tokens_details")
        assert answer["usage"] == expected["usage"]
        assert 0 < drafts["accepted_tokens"] < drafts["drafted_tokens"]
        metrics = server.wait_until_idle()
        assert {name: metrics[f"{name}_total"] for name in drafts} == drafts
        assert plain.wait_until_idle()["drafted_tokens_total"] == 0

        streamed = body | {"stream": True, "stream_options": {"include_usage": True}}
        events = server.data("/v1/completions", streamed)
        assert events[-1]["usage"]["completion_tokens_details"] == drafts
        first = [choice for event in events for choice in event["choices"] if choice["index"] == 0]
        assert "".join(choice["text"] for choice in first) == expected["choices"][0]["text"]


def test_a_response_counts_the_drafts_of_its_format(serve):
    schema = {"enum": ["that it was a very fine morning"]}
    body = {"input": "Hi", "text": {"format": {"type": "json_schema", "name": "said", "schema": schema}}}
    with serve("--speculate", "auto", "--chat-template", TEMPLATE) as server:
        details = server.data("/v1/responses", body | {"temperature": 0})["usage"]["output_tokens_details"]
        assert details["drafted_tokens"] >= details["accepted_tokens"] > 0
