"""What the calls give, against the program."""

import json
import math
import pickle
from dataclasses import asdict
from pathlib import Path

import mini_infer
import numpy as np
import pytest
import tokenizers
from mini_infer import _library

PASSAGE = (Path(__file__).parents[1] / "models/passage.txt").read_text()
PROMPTS = ["It is a truth", "", "naïve 日本語\0 🙂", "My dear Miss", "She said", PASSAGE[:300]]
CLOSE = {"abs": 2e-3}


def test_a_batch_gives_what_the_program_gives_for_each_prompt(model, program):
    results = model.generate(PROMPTS, max_tokens=12, top_logprobs=2)
    for prompt, result in zip(PROMPTS, results, strict=True):
        expected = program("run", "-n", 12, "--top-logprobs", 2, "--json", stdin=prompt)
        for name in ["text", "tokens", "prompt_tokens", "finish_reason"]:
            assert getattr(result, name) == expected[name]
        assert result.logprobs == pytest.approx([each["logprob"] for each in expected["logprobs"]], **CLOSE)
        assert result.ranks == [1] * len(result.tokens)
        tops = [[top["id"] for top in each["top_logprobs"]] for each in expected["logprobs"]]
        assert [list(top) for top in result.top_logprobs] == tops


def test_prompts_share_steps(model):
    before = model.describe()["engine"]["steps"]
    model.generate(["a", "b", "c", "d"], max_tokens=20, ignore_eos=True)
    assert model.describe()["engine"]["steps"] - before == 20


def test_one_input_or_many_in_any_form(model):
    ids = model.tokenize("It is a truth")
    one = model.generate("It is a truth", max_tokens=4, seed=0)
    assert one.logprobs == one.ranks == one.top_logprobs == []
    for same in [ids, tuple(ids), np.array(ids), np.str_("It is a truth")]:
        assert model.generate(same, max_tokens=4, seed=0) == one
    for many in [[ids], np.array([ids]), np.array(["It is a truth"]), iter(["It is a truth"])]:
        assert model.generate(many, max_tokens=np.int64(4), seed=0) == [one]
    assert model.generate([]) == model.score([]) == model.tokenize([]) == list(model.stream([])) == []
    assert [result.text for result in model.generate(["a"] * 9, max_tokens=0)] == [""] * 9


def test_each_prompt_has_its_own_seed(model, program):
    options = {"max_tokens": 16, "temperature": 1.0, "ignore_eos": True}
    results = model.generate(["She"] * 3, seed=7, **options)
    assert [result.seed for result in results] == [7, 8, 9]
    flags = ["-n", 16, "--temperature", 1, "--ignore-eos", "--seed", 9, "--json"]
    assert results[2].tokens == program("run", *flags, stdin="She")["tokens"] != results[0].tokens
    first, second = (model.generate("She", **options) for _ in range(2))
    assert first.seed != second.seed
    assert model.generate("She", seed=first.seed, **options) == first
    assert model.generate(["a", "b"], seed=2**64 - 1, max_tokens=1)[1].seed == 0


def test_stop_and_logit_bias(model):
    whole = model.generate("It is a truth", max_tokens=20).text
    stop = whole[15:20]
    for given in [stop, ["never said", stop]]:
        result = model.generate("It is a truth", max_tokens=20, stop=given)
        assert (result.text, result.finish_reason) == (whole[: whole.index(stop)], "stop")
    assert model.generate("It", max_tokens=3, logit_bias={77: 100}).tokens == [77] * 3


def test_min_tokens_stop_tokens_and_bans(model):
    favoured = {"max_tokens": 9, "logit_bias": {77: 100, 78: 50}}
    for given in [77, [5, 77]]:
        result = model.generate("It", min_tokens=5, stop_token=given, **favoured)
        assert (result.tokens, result.finish_reason) == ([78] * 5 + [77], "stop")
    likeliest = model.generate("It", max_tokens=1).tokens
    assert model.generate("It", max_tokens=1, logit_bias={likeliest[0]: float("-inf")}).tokens != likeliest


def test_a_streams_pieces_join_to_the_results(model):
    options = {
        "max_tokens": 24,
        "temperature": 5,
        "seed": 3,
        "ignore_eos": True,
    }  # hot enough for stray bytes
    pieces = list(model.stream(PROMPTS, **options))
    for index, expected in enumerate(model.generate(PROMPTS, **options)):
        own = [piece for piece in pieces if piece.index == index]
        assert len(own) > 10
        assert "".join(piece.text for piece in own) == expected.text
        assert [piece.result for piece in own] == [None] * (len(own) - 1) + [expected]


def assert_same_scores(scores, records):
    for score, record in zip(scores, records, strict=True):
        scored = [token for token in record["tokens"] if token["logprob"] is not None]
        assert score.scored_tokens == record["scored_tokens"]
        assert score.tokens[len(score.tokens) - len(scored) :] == [token["id"] for token in scored]
        assert score.logprobs == pytest.approx([token["logprob"] for token in scored], **CLOSE)
        assert score.logprob == pytest.approx(record["logprob"], rel=1e-4)
        assert score.perplexity == pytest.approx(record["perplexity"] or math.nan, rel=1e-3, nan_ok=True)
        assert score.greedy == record.get("greedy", score.greedy)
        assert score.boundary_moved == record.get("boundary_moved", False)
        listed = list(zip(score.token_texts, score.offsets, strict=True))[-len(record["tokens"]) :]
        assert listed == [(token["text"], (token["start"], token["end"])) for token in record["tokens"]]
        assert [asdict(word) for word in score.words] == [pytest.approx(w, abs=0.02) for w in record["words"]]


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, []),
        ({"add_bos": True, "window": 16}, ["--add-bos", "on", "--window", 16]),
        ({"window": np.int64(64), "stride": np.int8(63)}, ["--window", 64, "--stride", 63]),
    ],
)
def test_scores_are_the_programs(model, program, options, flags):
    def records(rows):
        lines = "\n".join(map(json.dumps, rows))
        return program("score", "--format", "jsonl", "--per-token", "--per-word", *flags, stdin=lines)

    texts = ["The dogs bark.", "a", PASSAGE * 2, "naïve 日本語"]
    assert len(model.tokenize(texts[2])) > 512
    assert_same_scores(model.score(texts, **options), records({"text": text} for text in texts))

    likeliest = model.generate("It is a truth", max_tokens=3).text
    contexts = ["It is a truth", "My dear Miss ", PASSAGE * 2, PASSAGE[:200], "She s", "Q:\n", "日"]
    endings = [likeliest, "Woodhouse", " and so on", " " + PASSAGE[200:500], "ome came", "A", "本 é"]
    rows = [{"context": a, "continuation": b} for a, b in zip(contexts, endings, strict=True)]
    scores = model.score(endings, context=contexts, **options)
    assert_same_scores(scores, records(rows))
    assert scores[0].greedy or options.get("add_bos")
    assert not scores[3].greedy
    assert [scores[i].boundary_moved for i in (1, 4, 5)] == [False, True, True]


def test_scoring_ids_after_a_shared_context(model):
    made = model.generate("It is a truth", max_tokens=5, logprobs=True)
    right, wrong = model.score([made.tokens, made.tokens[::-1]], context=made.prompt_tokens, top_logprobs=3)
    assert right.logprobs == pytest.approx(made.logprobs, **CLOSE)
    assert [next(iter(top)) for top in right.top_logprobs] == made.tokens
    assert wrong.logprob < right.logprob
    assert (model.score("").scored_tokens, model.score("").logprob) == (0, 0)


def test_tokenizing_with_or_without_weights(model, tiny, program):
    texts = [*PROMPTS, PASSAGE * 3]
    with mini_infer.Tokenizer(tiny) as tokenizer:
        ids = tokenizer.tokenize(texts)
        assert (
            ids == model.tokenize(texts) == [program("tokenize", "--json", stdin=t)["tokens"] for t in texts]
        )
        assert tokenizer.detokenize(ids) == texts
        assert (tokenizer.detokenize(ids[0]), tokenizer.detokenize([])) == (texts[0], "")
        assert tokenizer.tokenize(texts[0], add_bos=True) == [2048, *ids[0]]


def test_chat_continues_the_templates_prompt(model):
    talks = [
        [{"role": "user", "content": text, "tool_calls": None}]
        for text in ["Good morning.", "a <|endoftext|>\0 b"]
    ]
    prompts = model.tokenize_chat(talks)
    assert model.detokenize(prompts) == [f"user: {talk[0]['content']}\nassistant:" for talk in talks]
    assert 2048 not in prompts[1]
    replies = model.chat(talks, max_tokens=8, seed=1)
    assert replies == model.generate(prompts, max_tokens=8, seed=1)
    assert model.chat(talks[0], max_tokens=8, seed=1) == replies[0]
    assert "".join(piece.text for piece in model.stream_chat(talks[0], max_tokens=8)) == replies[0].text


def test_chat_takes_the_checkpoints_defaults_unless_overridden(tiny, tmp_path):
    for file in tiny.iterdir():
        (tmp_path / file.name).symlink_to(file)
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}")
    (tmp_path / "generation_config.json").write_text(
        '{"do_sample": true, "temperature": 2, "max_new_tokens": 9}'
    )
    talk, options = [{"role": "user", "content": "She"}], {"seed": 1, "ignore_eos": True}
    with mini_infer.Model(tmp_path, threads=1) as model:
        greedy = model.generate("She", max_tokens=9, **options)
        hot = model.generate("She", max_tokens=9, temperature=2, **options)
        assert model.chat(talk, **options) == model.chat(talk, temperature=None, **options) == hot != greedy
        assert model.chat(talk, temperature=0, **options) == greedy


def test_chat_ends_at_the_tokenizers_eos(tiny, tmp_path):
    for file in ("config.json", "model.safetensors", "tokenizer.json"):
        (tmp_path / file).symlink_to(tiny / file)
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}")
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "Z"}')
    with mini_infer.Model(tmp_path, threads=1) as model:
        forced = {"allow_token": model.tokenize("Z"), "max_tokens": 2}
        assert model.generate("She", **forced).text == "ZZ"
        assert model.chat([{"role": "user", "content": "She"}], **forced).text == ""


def test_descriptions(model, tiny):
    described = model.describe()
    assert (described["model"]["dtype"], described["engine"]["sequences"]) == ("f32", 4)
    assert bool(mini_infer.devices()["cuda"]) == described["model"]["device"].startswith("cuda")
    with mini_infer.Model(tiny, profile=True, threads=1) as profiled:
        profiled.generate("a", max_tokens=2)
        assert profiled.profile()["kernels"]


def test_every_option_of_the_library_is_a_typed_keyword():
    field = _library.quick.minf_option_field
    field.restype, field.argtypes = _library.TEXT, [_library.SIZE, _library.TEXT]
    names = {field(index, b"name") for index in range(200)} - {None}
    kinds = [mini_infer.ModelOptions, mini_infer.GenerateOptions, mini_infer.ChatOptions]
    typed = {name.replace("_", "-").encode() for kind in kinds for name in kind.__annotations__}
    embeds = {b"pooling", b"normalize", b"dimensions"}  # which are named parameters of embed
    assert names ^ typed == {b"score-from", b"distributions", b"job-tokens"} | embeds


def test_a_config_gets_random_weights(model, tiny):
    with mini_infer.Model(f"random:{tiny / 'config.json'}", threads=1, sequences=1) as random:
        about = random.describe()["model"]
        assert about["random"]
        assert about["parameters"] == model.describe()["model"]["parameters"]
        assert len(random.generate([1, 2, 3], max_tokens=4, ignore_eos=True).tokens) == 4


def test_ids_get_bos_and_words_as_their_text_does(model):
    text = "The dogs bark."
    ids, expected = model.tokenize(text), model.score(text, add_bos=True)
    for given in (ids, expected.tokens):
        score = model.score(given, add_bos=True)
        assert (score, score.offsets, score.words) == (expected, expected.offsets, expected.words)
    assert model.score(ids, context=ids, add_bos=True).tokens == expected.tokens + ids
    assert model.generate(ids, add_bos=True, max_tokens=1).prompt_tokens == expected.tokens
    assert model.generate(ids, max_tokens=1).prompt_tokens == model.score(ids).tokens == ids


def test_a_score_is_a_row_and_can_be_stored(model):
    score = model.score("The dogs bark.")
    assert asdict(score)["logprob"] == math.fsum(score.logprobs) < 0  # a DataFrame takes these
    assert pickle.loads(pickle.dumps(score)).words == score.words != []
    first_version = b"cmini_infer._results\nScore\n)\x81((K\x01K\x02l(F-1.5\nl(K\x01l]lb."
    assert (pickle.loads(first_version).logprob, pickle.loads(first_version).words) == (-1.5, [])


def test_samples_of_one_prompt(model, caplog):
    options = {"temperature": 1, "max_tokens": 8, "ignore_eos": True}
    samples = [sample for seed in range(3) for sample in model.generate("It", n=4, seed=seed, **options)]
    assert len({sample.text for sample in samples}) == 12
    assert [sample.seed for sample in samples[:4]] == [i * 0x9E3779B97F4A7C15 % 2**64 for i in range(4)]
    both = model.generate(["It", "She"], n=2, seed=0, **options)
    assert [[s.prompt_tokens for s in row] for row in both] == [[p, p] for p in model.tokenize(["It", "She"])]
    assert not caplog.text
    assert [result.seed for result in model.generate(["It"] * 2, seed=5, **options)] == [5, 6]
    assert "with n=" in caplog.text


@pytest.mark.parametrize("task", ["generate", "score"])
def test_progress_counts_the_inputs(model, tiny, task):
    calls = []
    options = {"max_tokens": 2} if task == "generate" else {"window": 2}
    getattr(model, task)(["a", "It is a truth", ""], progress=lambda *call: calls.append(call), **options)
    assert calls == [(task, str(tiny), done, 3) for done in range(4)]


@pytest.mark.parametrize("name", ["llama2", "mistral", "gemma"])
def test_sentencepiece_decodes_as_the_library_does(name):
    folder = Path(__file__).parents[1] / "fixtures/tokenizers"
    library = tokenizers.Tokenizer.from_file(str(folder / name / "tokenizer.json"))
    texts = [*json.loads((folder / "expected.json").read_bytes())["texts"], "a</s>b\u2581\u2581<\u2581>"]
    with mini_infer.Tokenizer(folder / name) as tokenizer:
        for add_bos in ("auto", False):
            ids = tokenizer.tokenize(texts, add_bos=add_bos)
            assert tokenizer.detokenize(ids) == library.decode_batch(ids, skip_special_tokens=False)


def test_sentencepiece_ids_have_the_offsets_of_their_text(tiny):
    text = "the other  theme"
    with mini_infer.Model(tiny, tokenizer=Path(__file__).parents[1] / "fixtures/tokenizers/llama2") as model:
        expected = model.score(text, add_bos=True)
        score = model.score(expected.tokens, add_bos=True)
    assert (score.offsets, score.words) == (expected.offsets, expected.words)
    assert [text[word.start : word.end] for word in score.words] == text.split()
