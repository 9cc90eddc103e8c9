"""/v1/completions and the small routes, through the `openai` client and beside `mini-infer run`."""

import math
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from server_process import ROOT, TINY
from tokenizers import Tokenizer

PROMPT = "It is a truth"
END, CONTEXT = 2048, 512
TOKENIZER = Tokenizer.from_file(str(ROOT / TINY / "tokenizer.json"))


def ids(text):
    return TOKENIZER.encode(text).ids


@pytest.fixture(scope="module")
def create(client):
    return lambda prompt=PROMPT, **more: client.completions.create(
        model="any", prompt=prompt, **{"temperature": 0, **more}
    )


def test_a_completion_is_what_run_gives(create, run):
    answer, expected = create(), run(PROMPT, "-n", 16)
    assert [(one.index, one.text, one.finish_reason, one.logprobs) for one in answer.choices] == [
        (0, expected["text"], "length", None)
    ]
    assert (answer.object, answer.model) == ("text_completion", TINY)
    count = len(expected["prompt_tokens"])
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens, answer.usage.total_tokens) == (
        count,
        16,
        count + 16,
    )
    openai.types.Completion.model_validate(answer.to_dict())
    assert answer.id != create().id


@pytest.mark.parametrize(
    ("name", "value"),
    [("temperature", 1.7), ("top_p", 0.4), ("top_k", 3), ("min_p", 0.3), ("repetition_penalty", 3),
     ("presence_penalty", 2), ("frequency_penalty", -2)],
)  # fmt: skip
def test_each_sampling_field_reaches_the_model(server, run, name, value):
    body = {"prompt": PROMPT, "max_tokens": 60, "seed": 5}
    expected = run(PROMPT, "-n", 60, "--seed", 5, "--temperature", 1, f"--{name.replace('_', '-')}={value}")[
        "text"
    ]
    assert server.complete(**body, **{name: value})["choices"][0]["text"] == expected
    assert server.complete(**body)["choices"][0]["text"] != expected


def test_null_means_unset(server):
    names = "model max_tokens temperature top_p n stop echo logprobs logit_bias presence_penalty "
    names += "frequency_penalty stream stream_options suffix best_of user tools"
    plain = server.complete(prompt=PROMPT, seed=1)["choices"]
    assert server.complete(prompt=PROMPT, seed=1, **dict.fromkeys(names.split()))["choices"] == plain
    harmless = {
        "stop": [],
        "suffix": "",
        "best_of": 1,
        "tools": [],
        "top_k": -1,
        "logit_bias": {},
        "user": "me",
        "logprobs": False,
    }
    assert (
        server.complete(prompt=PROMPT, seed=1, response_format={"type": "text"}, **harmless)["choices"]
        == plain
    )


def test_the_four_forms_of_a_prompt(create):
    texts = [PROMPT, "She was", "x"]
    alone = [create(text).choices[0].text for text in texts]
    assert len(set(alone)) == 3
    assert create(ids(PROMPT)).choices[0].text == alone[0]
    for prompts in (texts, [ids(text) for text in texts]):
        answer = create(prompts, n=2)
        assert [(one.index, one.text) for one in answer.choices] == [(i, alone[i // 2]) for i in range(6)]
        assert answer.usage.prompt_tokens == sum(len(ids(text)) for text in texts)
        assert answer.usage.completion_tokens == 6 * 16


def test_seeds(create):
    def texts(prompt=PROMPT, **more):
        return [choice.text for choice in create(prompt, temperature=1, **more).choices]

    three = texts(seed=7, n=3)
    assert len(set(three + texts(seed=8, n=3) + texts(seed=-7) + texts(seed=2**64 - 1))) == 8
    assert texts(seed=7) == three[:1]
    assert texts(["She", PROMPT], seed=7, n=3)[3:] == three
    assert len(set(texts([PROMPT, PROMPT], max_tokens=40) + texts(max_tokens=40))) == 3


def test_stop_strings(create):
    whole = create(max_tokens=30).choices[0].text
    stop = whole[17:24]
    for stops in (stop, ["", "Q1", "Q2", "Q3", "Q4", stop]):
        choice = create(max_tokens=30, stop=stops).choices[0]
        assert (choice.text, choice.finish_reason) == (whole[: whole.index(stop)], "stop")
    assert (
        "".join(chunk.choices[0].text for chunk in create(max_tokens=30, stop=stop, stream=True))
        == choice.text
    )


def test_log_probabilities_are_the_models_own(create, run):
    expected = run(PROMPT, "-n", 6, "--top-logprobs", 3, "--temperature", 2, "--seed", 3)
    found = create(max_tokens=6, logprobs=3, temperature=2, seed=3).choices[0].logprobs
    assert "".join(found.tokens) == expected["text"]
    assert found.token_logprobs == pytest.approx([one["logprob"] for one in expected["logprobs"]], abs=1e-4)
    for top, one in zip(found.top_logprobs, expected["logprobs"], strict=True):
        assert top == pytest.approx(
            {row["text"]: row["logprob"] for row in [*one["top_logprobs"], one]}, abs=1e-4
        )
    assert found.text_offset == [len(PROMPT + "".join(found.tokens[:i])) for i in range(6)]


@pytest.mark.parametrize("form", [str, ids])
def test_echo_with_split_characters(create, form):
    text = 'Un café "日"\x00 now'
    choice = create(form(text), max_tokens=0, echo=True, logprobs=20).choices[0]
    found = choice.logprobs
    assert (choice.text, choice.finish_reason) == (text, "length")
    assert (found.token_logprobs[0], found.top_logprobs[0]) == (None, None)
    assert found.text_offset == [start for start, _ in TOKENIZER.encode(text).offsets]
    spelled = [
        bytes.fromhex(name[6:].replace("\\x", "")) if name.startswith("bytes:") else name.encode()
        for name in found.tokens
    ]
    assert b"".join(spelled) == text.encode()
    for name, logprob, top in list(zip(found.tokens, found.token_logprobs, found.top_logprobs, strict=True))[
        1:
    ]:
        assert top[name] == logprob
        assert len(top) in (20, 21)
        assert 0 < sum(map(math.exp, top.values())) < 1.0001


@pytest.mark.parametrize(
    ("tokens", "text", "offsets"),
    [("àĢa", "\ufffd\ufffda", [0, 1, 2]), ("àłÃ©a", "\ufffdéa", [0, 0, 1, 1, 2])],
    ids=["E0 80 starts no character", "E0 A0 is left unfinished"],
)
def test_offsets_count_bad_bytes_as_the_text_does(create, tokens, text, offsets):
    choice = create(list(map(TOKENIZER.token_to_id, tokens)), max_tokens=0, echo=True, logprobs=0).choices[0]
    assert (choice.text, choice.logprobs.text_offset) == (text, offsets)


def test_echo_scores_what_was_generated_as_greedy(create):
    first = create(max_tokens=8, logprobs=0).choices[0]
    assert first.logprobs.top_logprobs == [
        dict([pair]) for pair in zip(first.logprobs.tokens, first.logprobs.token_logprobs, strict=True)
    ]
    again = create(PROMPT + first.text, max_tokens=0, echo=True, logprobs=1).choices[0].logprobs
    assert again.token_logprobs[-8:] == pytest.approx(first.logprobs.token_logprobs, abs=1e-4)
    assert again.token_logprobs[-8:] == [max(top.values()) for top in again.top_logprobs[-8:]]


def test_end_of_text_has_an_entry_but_no_text(create):
    choice = create([[5, 6, 7]], max_tokens=3, echo=True, logprobs=1, logit_bias={END: 100}).choices[0]
    assert (choice.text, choice.finish_reason) == (TOKENIZER.decode([5, 6, 7]), "stop")
    assert choice.logprobs.tokens[-1] == "<|endoftext|>"
    assert len(choice.logprobs.token_logprobs) == len(choice.logprobs.top_logprobs) == 4
    ignoring = create(max_tokens=3, logit_bias={END: 100}, extra_body={"ignore_eos": True}).choices[0]
    assert (ignoring.text, ignoring.finish_reason) == ("<|endoftext|>" * 3, "length")


def test_the_edges_of_the_context(create):
    assert create([5] * (CONTEXT - 2), max_tokens=2).usage.total_tokens == CONTEXT
    assert create([5] * (CONTEXT - 2)).choices[0].finish_reason == "length"
    for count, max_tokens in ((CONTEXT - 2, 3), (CONTEXT + 1, 0)):
        with pytest.raises(openai.BadRequestError) as refusal:
            create([5] * count, max_tokens=max_tokens)
        assert refusal.value.code == "context_length_exceeded"
    assert create(max_tokens=0).choices[0].text == ""
    assert create("").choices[0].text == create([END]).choices[0].text
    assert create("", echo=True, logprobs=0, max_tokens=1).choices[0].logprobs.text_offset == [0, 0]


@pytest.mark.parametrize(
    "more", [{}, {"logprobs": 2}, {"logprobs": 2, "echo": True}, {"echo": True, "max_tokens": 0}]
)
def test_a_stream_adds_up_to_the_whole_answer(create, more):
    # At this temperature, tokens split characters.
    body = {"prompt": [PROMPT, "é"], "n": 2, "max_tokens": 60, "temperature": 50, "seed": 2, **more}
    whole = create(**body)
    *chunks, last = create(**body, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage) == ([], whole.usage)
    assert {(chunk.id, chunk.usage) for chunk in chunks} == {(last.id, None)}
    for choice in whole.choices:
        parts = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(part.text for part in parts) == choice.text
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + [choice.finish_reason]
        for name in ("tokens", "text_offset", "token_logprobs") if choice.logprobs else ():
            joined = [item for part in parts for item in getattr(part.logprobs, name)]
            assert joined == pytest.approx(getattr(choice.logprobs, name), abs=1e-4)


def test_requests_share_steps_and_keep_their_results(server, create):
    prompts = [f"{number} ladies" for number in range(8)]

    def text(prompt):
        return (
            create(prompt, max_tokens=60, temperature=1, seed=1, extra_body={"ignore_eos": True})
            .choices[0]
            .text
        )

    alone = [text(prompt) for prompt in prompts]
    before = server.metrics()["steps_total"]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(text, prompts)) == alone
    assert server.metrics()["steps_total"] - before < 8 * 60


def test_a_common_prefix_is_reused(create):
    prefix = list(range(400, 540))
    first, second = create([*prefix, 7]), create([*prefix, 7])
    assert [answer.usage.prompt_tokens_details.cached_tokens for answer in (first, second)] == [0, 128]
    assert first.choices == second.choices
    assert len(create(prefix, echo=True, logprobs=0, max_tokens=0).choices[0].logprobs.token_logprobs) == 140


def test_a_full_cache_preempts_and_loses_nothing(serve, server):
    body = {"prompt": ["a", "b", "c", "d"], "max_tokens": 140, "seed": 1, "ignore_eos": True}
    with serve("--cache-tokens", CONTEXT) as small:
        assert small.complete(**body)["choices"] == server.complete(**body)["choices"]
        assert small.wait_until_idle()["preemptions_total"] > 0


def test_models(client, serve, connect):
    assert [(model.id, model.max_model_len) for model in client.models.list()] == [(TINY, CONTEXT)]
    assert client.models.retrieve(TINY).id == TINY
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("another")
    name = 'a "name"\r\nX: <b>é'
    with serve("--model-name", name) as named, connect(named) as other:
        assert other.completions.create(model=name, prompt="a").model == name
        assert [
            chunk.model
            for chunk in other.completions.create(model=name, prompt="a", max_tokens=1, stream=True)
        ] == [name]
        assert named.complete(prompt="a", model=None)["model"] == name
        with pytest.raises(openai.NotFoundError, match="this server's model is"):
            other.completions.create(model=TINY, prompt="a")


def test_the_tokenizer_routes(server):
    assert server.data("/tokenizer_info") == {"eos_token": "<|endoftext|>", "bos_token": "<|endoftext|>"}
    for text in ("", 'a\x00"\\\n\u2028 \U0001d800🙂<|endoftext|>b', "very long " * 20_000):
        tokens = server.data("/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"]
        assert tokens == ids(text)
        assert server.data("/detokenize", {"tokens": tokens}) == {"prompt": text}


def test_bos_goes_before_text_only(serve):
    with serve("--add-bos", "on") as server:
        assert server.data("/tokenize", {"prompt": "It"})["tokens"] == [END, *ids("It")]
        assert server.data("/tokenize", {"prompt": "It", "add_special_tokens": False})["tokens"] == ids("It")
        assert server.complete(prompt=[5, 6])["usage"]["prompt_tokens"] == 2
        choice = server.complete(prompt="It is", echo=True, logprobs=0, max_tokens=0)["choices"][0]
        assert (choice["text"], choice["logprobs"]["text_offset"]) == ("It is", [0, 0, 2])


def test_metrics_count_what_happened(serve):
    with serve() as server:
        server.complete(prompt=[[1, 2, 3], [4]], n=2, max_tokens=5, ignore_eos=True)
        server.ask('/no"such{route}')
        page, metrics = server.ask("/metrics").text, server.metrics()
    assert "such" not in page
    expected = {
        'responses_total{code="200"}': 2, 'responses_total{code="404"}': 1, "prompt_tokens_total": 4,
        "generated_tokens_total": 20, "steps_total": 5, "first_token_seconds_count": 1,
        'request_seconds_bucket{le="+Inf"}': 1, "cache_free_tokens": 64 * CONTEXT,
    }  # fmt: skip
    assert {name: metrics[name] for name in expected} == expected
    assert 0 < metrics["first_token_seconds_sum"] < metrics["request_seconds_sum"]
