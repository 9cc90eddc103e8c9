"""The fields that vLLM and llama.cpp document: each is obeyed, has no effect, or is refused by name."""

import collections
import json
import math
import shutil

import pytest
from server_process import ROOT, TEMPLATE, TINY

PROMPT = "It is a truth"
END, CONTEXT = 2048, 512
COMPLETE, CHAT = "/v1/completions", "/v1/chat/completions"
MESSAGES = [{"role": "user", "content": "Who is he?"}, {"role": "assistant", "content": "He is "}]
GREEDY = {"prompt": PROMPT, "messages": MESSAGES[:1], "temperature": 0, "return_token_ids": True}


@pytest.fixture(scope="module")
def choose(server):
    return lambda path=COMPLETE, **more: server.data(path, {**GREEDY, **more})["choices"][0]


def text_of(server, tokens):
    return server.data("/detokenize", {"tokens": tokens})["prompt"]


def chat_prompt(server, **more):
    return text_of(server, server.data(CHAT, {**GREEDY, "max_tokens": 1, **more})["prompt_token_ids"])


@pytest.mark.parametrize("path", [COMPLETE, CHAT])
@pytest.mark.parametrize(
    ("limits", "count"),
    [
        ({"max_completion_tokens": 2}, 2),
        ({"n_predict": 2}, 2),
        ({"max_new_tokens": 2}, 2),
        ({"max_tokens": 3.0}, 3),
        ({"max_tokens": 1, "max_completion_tokens": 2}, 2),
        ({"max_tokens": 5, "n_predict": 3}, 3),
        ({"max_tokens": 3, "n_predict": 5}, 3),
        ({"max_tokens": 3, "n_predict": -1}, 3),
        ({"n_predict": 20}, 20),
    ],
)
def test_limits(choose, path, limits, count):
    assert len(choose(path, ignore_eos=True, **limits)["token_ids"]) == count


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens", "n_predict"])
def test_a_limit_of_minus_one_is_the_context(server, name):
    answer = server.complete(prompt=[5] * 400, ignore_eos=True, **{name: -1})
    assert (answer["usage"]["total_tokens"], answer["choices"][0]["finish_reason"]) == (CONTEXT, "length")


def test_a_prompt_that_fills_the_context_gets_one_token_either_way(server):
    for more in ({}, {"max_tokens": 1}, {"max_tokens": -1}):
        assert server.complete(prompt=[5] * CONTEXT, **more)["usage"]["completion_tokens"] == 1
    lengths = [
        len(one["token_ids"]) for one in server.complete(**{**GREEDY, "prompt": [[5] * 510, [5]]})["choices"]
    ]
    assert lengths == [2, 16]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (COMPLETE, {"prompt": [5] * 513}),
        (COMPLETE, {"prompt": [5] * CONTEXT, "max_tokens": 2}),
        (COMPLETE, {"prompt": [5] * 510, "min_tokens": 3}),
        (CHAT, {"messages": [{"role": "user", "content": "a " * 600}]}),
    ],
)
def test_clients_can_recognise_a_prompt_that_is_too_long(server, path, body):
    error = server.ask(path, body).data["error"]
    assert error["code"] == "context_length_exceeded"
    assert "prompt is too long" in error["message"]
    assert "this model's maximum context length is 512 tokens" in error["message"]


def test_whole_numbers_may_have_a_point(choose):
    sampled = {"temperature": 1.5, "max_tokens": 30}
    assert choose(top_k=40.0, seed=7.0, n=1.0, logprobs=2.0, **sampled) == choose(
        top_k=40, seed=7, logprobs=2, **sampled
    )


def test_a_seed_of_minus_one_is_random(choose):
    assert len({choose(seed=-1, temperature=5)["text"] for _ in range(3)}) == 3


def test_other_names_for_the_same_thing(choose, server):
    penalised = choose(repetition_penalty=50, max_tokens=60)
    assert penalised != choose(max_tokens=60)
    for more in ({}, {"repetition_penalty": 1}, {"repetition_penalty": 50}, {"repeat_last_n": -1}):
        assert choose(repeat_penalty=50, max_tokens=60, **more) == penalised
    assert choose(do_sample=False, temperature=9) == choose()
    assert len(server.complete(prompt="a", n_cmpl=3)["choices"]) == 3


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"temperature": 1000},
        {"temperature": 1, "top_k": 50, "top_p": 0.9},
        {"repetition_penalty": 100},
        {"frequency_penalty": 2, "max_tokens": 400},
        {"logit_bias": {"5": -100, "6": 100}},
    ],
)
def test_one_allowed_token_is_all_that_is_chosen(choose, more):
    assert set(choose(allowed_token_ids=[5], **more)["token_ids"]) == {5}


def test_allowed_tokens_keep_their_odds(choose, server):
    named = choose(max_tokens=1, logprobs=9, return_tokens_as_token_ids=True)["logprobs"]["top_logprobs"][0]
    odds = {
        int(name.removeprefix("token_id:")): math.exp(logprob) for name, logprob in list(named.items())[2::3]
    }
    assert choose(allowed_token_ids=list(odds), max_tokens=1)["token_ids"] == [next(iter(odds))]
    body = {**GREEDY, "prompt": [PROMPT] * 8, "n": 128, "temperature": 1, "max_tokens": 1}
    drawn = collections.Counter(
        one["token_ids"][0] for one in server.complete(**body, allowed_token_ids=list(odds))["choices"]
    )
    expected = {token: 1024 * share / sum(odds.values()) for token, share in odds.items()}
    assert dict(drawn) == pytest.approx(expected, abs=110)  # 7 standard deviations


def test_bans_and_pairs_in_logit_bias(choose):
    first = choose()["token_ids"][0]
    assert choose(logit_bias=[[77, 100]], max_tokens=2)["token_ids"] == [77, 77]
    for ban in ([[first, False]], {first: False}):
        assert first not in choose(logit_bias=ban)["token_ids"]


@pytest.mark.parametrize("path", [COMPLETE, CHAT])
def test_min_tokens_and_stop_tokens(choose, path):
    found = choose(path, logit_bias={END: 100, 77: 50}, min_tokens=6)
    assert (found["token_ids"], found["finish_reason"]) == ([77] * 6 + [END], "stop")
    found = choose(path, logit_bias={78: 100, 77: 50}, min_tokens=2, stop_token_ids=[5, 78])
    assert (found["token_ids"], found["finish_reason"]) == ([77, 77, 78], "stop")


def test_what_stays_in_the_text(choose, server):
    whole = choose()
    stop, third = whole["text"][7:12], whole["token_ids"][2]
    before = whole["text"][: whole["text"].index(stop)]
    assert choose(stop=stop, include_stop_str_in_output=True)["text"] == before + stop
    events = server.complete(**GREEDY, stop=stop, include_stop_str_in_output=True, stream=True)
    assert "".join(event["choices"][0]["text"] for event in events) == before + stop
    for kept in (False, True):
        found = choose(stop_token_ids=[third], include_stop_str_in_output=kept)
        assert found["text"] == text_of(server, whole["token_ids"][: 2 + kept])
    ends = {"logit_bias": {END: 100}, "ignore_eos": True, "max_tokens": 2}
    assert choose(**ends, skip_special_tokens=False)["text"] == "<|endoftext|>" * 2
    assert choose(**ends, skip_special_tokens=True)["text"] == ""
    assert choose(skip_special_tokens=True) == whole


def test_truncation(choose, server):
    tokens = choose()["prompt_token_ids"]
    for prompt in (PROMPT, tokens):
        shown = {"echo": True, "logprobs": 0}
        assert choose(prompt=prompt, truncate_prompt_tokens=2, **shown) == choose(prompt=tokens[-2:], **shown)
    assert choose(truncate_prompt_tokens=2, truncation_side="right") == choose(prompt=tokens[:2])
    assert choose(truncate_prompt_tokens=99) == choose()
    assert choose(prompt=list(range(600)), truncate_prompt_tokens=-1, max_tokens=12)[
        "prompt_token_ids"
    ] == list(range(100, 600))
    assert (
        server.data(CHAT, {**GREEDY, "max_tokens": 1, "truncate_prompt_tokens": 3})["usage"]["prompt_tokens"]
        == 3
    )


@pytest.mark.parametrize("path", [COMPLETE, CHAT])
def test_a_stream_has_the_same_ids_and_may_repeat_its_usage(server, path):
    body = {**GREEDY, "max_tokens": 40, "temperature": 50, "seed": 2}
    whole = server.data(path, body)
    options = {"include_usage": True, "continuous_usage_stats": True}
    *events, last = server.data(path, {**body, "stream": True, "stream_options": options})
    parts = [event["choices"][0] for event in events]
    assert [token for part in parts for token in part.get("token_ids", [])] == whole["choices"][0][
        "token_ids"
    ]
    holders, expected = (events, whole) if path == CHAT else (parts, whole["choices"][0])
    assert [one.get("prompt_token_ids") for one in holders] == [expected["prompt_token_ids"]] + [None] * (
        len(parts) - 1
    )
    assert events[-1]["usage"] == last["usage"] == whole["usage"]


@pytest.mark.parametrize(
    ("first", "private"), [(600, {"cache_salt": "mine"}), (800, {"cache_prompt": False})]
)
def test_a_prompt_can_stay_out_of_the_cache(server, first, private):
    def cached(**more):
        usage = server.complete(prompt=list(range(first, first + 70)), max_tokens=1, **more)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached(**private), cached(), cached(**private), cached()] == [0, 0, 0, 64]


def test_where_a_chats_prompt_ends(server):
    start = "user: Who is he?<|endoftext|>assistant:"
    assert (
        chat_prompt(server, messages=MESSAGES, add_generation_prompt=False) == start + " He is <|endoftext|>"
    )
    for more in ({}, {"add_generation_prompt": False}):
        assert (
            chat_prompt(server, messages=MESSAGES, continue_final_message=True, **more) == start + " He is "
        )
    empty = [MESSAGES[0], {"role": "assistant", "content": ""}]
    assert chat_prompt(server, messages=empty, continue_final_message=True) == start + " "


def test_a_template_that_trims_thinks_and_drops(serve, quick, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(
        "{% for m in messages %}{% if m.role != 'system' %}[{{ m.content | trim }}]{% endif %}{% endfor %}"
        "{% if enable_thinking is defined and not enable_thinking %}quiet{% endif %}"
    )
    with serve("--chat-template", template, model=quick) as server:
        assert chat_prompt(server, messages=MESSAGES, continue_final_message=True) == "[Who is he?][He is"
        assert chat_prompt(server) == "[Who is he?]"
        for more in ({"reasoning_effort": "none"}, {"enable_thinking": False}):
            assert chat_prompt(server, **more) == "[Who is he?]quiet"
        dropped = server.ask(
            CHAT, {"messages": [{"role": "system", "content": "a"}], "continue_final_message": True}
        )
        assert (dropped.status, "cannot be continued" in dropped.text) == (400, True)


def test_special_tokens_before_a_prompt(serve, quick):
    with serve("--add-bos", "on", "--chat-template", TEMPLATE, model=quick) as server:
        plain = server.data("/tokenize", {"prompt": PROMPT, "add_special": False})["tokens"]
        for adds, expected in ((False, plain), (True, [END, *plain])):
            assert (
                server.complete(**GREEDY, add_special_tokens=adds)["choices"][0]["prompt_token_ids"]
                == expected
            )
        assert (
            server.ask(CHAT, {**GREEDY, "add_special_tokens": True}).data["error"]["param"]
            == "add_special_tokens"
        )


def test_flags_set_defaults_that_outrank_the_checkpoints(serve, server, tmp_path):
    folder = shutil.copytree(ROOT / TINY, tmp_path / "model")
    (folder / "generation_config.json").write_text(
        json.dumps({"do_sample": True, "temperature": 9.0, "top_k": 1})
    )
    body = {"prompt": PROMPT, "messages": MESSAGES[:1], "seed": 1, "max_tokens": 30}
    flags = {"temperature": 0.7, "top_k": 20, "repetition_penalty": 1.5}
    words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    with serve("--chat-template", TEMPLATE, *words, model=folder) as flagged:
        for path in (COMPLETE, CHAT):
            for own in ({}, {"temperature": 2, "top_k": -1}):
                expected = server.data(path, {**body, **flags, **own})["choices"]
                assert flagged.data(path, {**body, **own})["choices"] == expected


NO_EFFECT = {
    "typical_p": 1.0, "tfs_z": 1, "top_a": 0, "top_n_sigma": -1.0, "min_keep": 0, "mirostat": 0,
    "mirostat_tau": 5.0, "dynatemp_range": 0.0, "dynatemp_exponent": 2, "dry_multiplier": 0.0,
    "dry_base": 1.75, "xtc_probability": 0.0, "xtc_threshold": 0.1, "repeat_penalty": 1.0,
    "repeat_last_n": 64, "n_probs": 0, "n_keep": 4, "id_slot": -1,
    "samplers": ["dry", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"], "lora": [],
    "logit_bias": [], "cache_prompt": True, "timings_per_token": True, "bad_words": [], "stop_token_ids": [],
    "min_tokens": 0, "length_penalty": 2.0, "use_beam_search": False, "spaces_between_special_tokens": False,
    "priority": 1, "request_id": "a", "store": True, "metadata": {"a": "b"}, "parallel_tool_calls": False,
    "add_special_tokens": True, "add_generation_prompt": True, "continue_final_message": False,
    "top_logprobs": 0, "my_own_field": 1,
}  # fmt: skip
REFUSED = {
    "typical_p": 0.9, "tfs_z": 0.9, "top_a": 0.1, "top_n_sigma": 1, "min_keep": 5, "mirostat": 2,
    "dynatemp_range": 0.5, "dry_multiplier": 0.8, "xtc_probability": 0.5, "samplers": ["top_k"],
    "lora": [{"id": 0, "scale": 1}], "n_probs": 2, "n_indent": 4, "t_max_predict_ms": 10, "bad_words": ["a"],
    "prompt_logprobs": 0, "logprob_token_ids": [5], "no_repeat_ngram_size": 2, "num_beams": 2, "best_of": 2,
    "logits_processors": ["a"], "reasoning_effort": "high", "thinking_token_budget": 5,
    "documents": [{"text": "a"}], "response_fields": ["content"], "suffix": "a", "repeat_last_n": 64,
    "repeat_penalty": 1.2, "n_cmpl": 129, "allowed_token_ids": [], "stop_token_ids": [2049], "min_tokens": 17,
    "truncate_prompt_tokens": 0, "truncation_side": "up", "skip_special_tokens": 1, "top_logprobs": 2,
}  # fmt: skip


@pytest.mark.parametrize("path", [COMPLETE, CHAT])
def test_fields_without_an_effect_are_taken(choose, path):
    sampled = {"temperature": 1, "seed": 3, "max_tokens": 20}
    assert choose(path, **sampled, **NO_EFFECT) == choose(path, **sampled)


@pytest.mark.parametrize("path", [COMPLETE, CHAT])
def test_the_others_are_refused_by_name(server, path):
    for name, value in REFUSED.items():
        response = server.ask(path, {**GREEDY, "max_tokens": 16, "repetition_penalty": 1.1, name: value})
        assert (response.status, response.data["error"]["param"]) == (400, name)
        assert name in response.data["error"]["message"]


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (CHAT, {"continue_final_message": True, "add_generation_prompt": True}, "continue_final_message"),
        (CHAT, {"continue_final_message": True, "echo": True}, "echo"),
        (COMPLETE, {"allowed_token_ids": [END], "min_tokens": 1}, "no token to choose"),
        (COMPLETE, {"allowed_token_ids": list(range(1025))}, "allowed_token_ids"),
        ("/tokenize", {"with_pieces": True}, "with_pieces"),
    ],
)
def test_what_cannot_go_together(server, path, body, words):
    response = server.ask(path, {**GREEDY, **body})
    assert (response.status, words in response.text) == (400, True)
