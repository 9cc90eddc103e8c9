"""A large request is answered or refused at its start, and holds up no small one."""

import pytest
from server_process import raw_post, wait_until

COMPLETE = "/v1/completions"
LONG = {"max_tokens": 500, "ignore_eos": True}


@pytest.mark.parametrize(
    ("flags", "large"),
    [
        ((), {"prompt": [[i] * 500 for i in range(400)], "max_tokens": 1}),
        ((), {"prompt": ["a"] * 2048, "n": 16}),
        (("--max-queue", 0), {"prompt": "a", "n": 128, **LONG}),
        (("--cache-tokens", 512), {"prompt": "a", "n": 128, **LONG}),
    ],
    ids=["rows", "queue", "slots", "pages"],
)
def test_a_small_request_passes_a_large_one(serve, flags, large):
    # Steps also pass while requests travel, so the quickest of several counts.
    def steps_for_a_small_one():
        before = server.metrics()["steps_total"]
        assert server.complete(prompt="It is", max_tokens=1)["usage"]["completion_tokens"] == 1
        return server.metrics()["steps_total"] - before

    with serve(*flags) as server, server.send(raw_post(COMPLETE, large)):
        wait_until(lambda: server.metrics()["steps_total"] > 2)
        wait_until(lambda: steps_for_a_small_one() <= 8)
        assert server.metrics()["sequences_waiting"] > 0


def test_the_most_prompts_are_answered(serve, quick):
    with serve(model=quick) as server:
        answer = server.complete(prompt=[[i] for i in range(2048)], n=2, max_tokens=1, return_token_ids=True)
    assert [(one["index"], one["prompt_token_ids"]) for one in answer["choices"]] == [
        (i, [i // 2]) for i in range(4096)
    ]


def test_a_large_answer_is_refused_at_the_start_or_given(serve, quick):
    scored = {"prompt": [[5] * 500] * 100, "echo": True, "logprobs": 20, "max_tokens": 0}
    with serve(model=quick) as server:
        for body in (scored, {"prompt": ["a"] * 400, "logprobs": 20, "max_tokens": 500}):
            assert server.ask(COMPLETE, body).data["error"]["code"] == "output_too_large"
        assert server.metrics()["steps_total"] == 0
    with serve("--max-output-bytes", 100_000, model=quick) as server:
        for shape in ({"echo": True, "max_tokens": 0}, {"max_tokens": 20, "ignore_eos": True}):
            sizes = []
            for count in range(1, 40, 2):
                before = server.wait_until_idle()["steps_total"]
                response = server.ask(COMPLETE, {"prompt": [[5] * 20] * count, "logprobs": 20, **shape})
                assert response.status == 200 or server.metrics()["steps_total"] == before
                sizes.append(len(response.text))
            assert (response.status, max(sizes) > 100_000) == (400, True)
