"""`embed` against transformers' last hidden states, and against a model that sentence-transformers saved."""

import base64
import json
import shutil

import numpy as np
import pytest
from checkpoint_files import CASES, FAMILY_CASES, FIXTURES, LLAMA_CASES, TOLERANCE, write_json, write_model
from cli_oracle import PASSAGE

REFERENCES = json.loads((FIXTURES / "embedding_references.json").read_text())
SENTENCE = REFERENCES.pop("sentence")
MODELS = CASES | LLAMA_CASES | FAMILY_CASES


def embed(cli, model, text, *flags, device="cpu", dtype="f32"):
    (record,) = cli.records("embed", model, "-p", text, "--device", device, "--dtype", dtype, *flags)
    return np.array(record["embedding"])


def errors_of(cli, folder, name, *flags, **options):
    """Of the second and last tokens' states and of the mean, each by its own kind of pooling."""
    reference = REFERENCES[name]
    write_model(folder, MODELS[name])
    each, last, mean = (
        embed(cli, folder, reference["text"], "--pooling", pooling, *flags, **options)
        for pooling in ("none", "last", "mean")
    )
    assert len(each) == len(reference["text"])
    return np.abs(np.array([each[1], last, mean]) - [reference[key] for key in ("second", "last", "mean")])


@pytest.mark.parametrize("name", REFERENCES)
def test_every_family_in_f32(cli, device, tmp_path, name):
    assert errors_of(cli, tmp_path, name, "--chunk-tokens", 50, device=device).max() < TOLERANCE


@pytest.mark.parametrize("name", ["base", "qwen3"])
def test_unfused(cli, device, tmp_path, name):
    assert errors_of(cli, tmp_path, name, "--kernels", "unfused", device=device).max() < TOLERANCE


# These formats level the head, which scales the final norm's gain by about 0.3. Values are near 1.
@pytest.mark.parametrize("name", ["base", "neox_wide", "granite_tied", "gemma"])
@pytest.mark.parametrize(("flags", "bound"), [((), 0.003), (("--quantize", "int8"), 0.03)])
def test_smaller_formats_differ_only_by_their_rounding(cli, device, tmp_path, name, flags, bound):
    assert 0 < errors_of(cli, tmp_path, name, *flags, device=device, dtype="f16").mean() < bound


@pytest.mark.parametrize("pooling", ["mean", "last", "none"])
def test_deterministic_vectors_do_not_depend_on_the_chunks(cli, tiny, device, pooling):
    flat = PASSAGE.replace("\n", " ")
    texts = "\n".join(flat[:end] for end in (1, 400, 90, 410))
    flags = ("embed", tiny, "--device", device, "--deterministic", "--pooling", pooling)
    chunked = cli.records(*flags, "--step-tokens", 37, "--sequences", 3, "--prefix-reuse", stdin=texts)
    assert chunked == cli.records(*flags, "--sequences", 1, stdin=texts)


def test_a_batch_with_shared_prefixes(cli, tiny, oracle, device):
    flat = PASSAGE.replace("\n", " ") * 2
    texts = [flat[:end] + flat[start : start + 9] for end in (1, 40, 350, 355) for start in (3, 17)]
    states = [oracle.hidden_states(oracle.encode(text)) for text in texts]
    assert max(map(len, states)) > 64
    flags = ("--device", device, "--dtype", "f32", "--prefix-reuse", "--step-tokens", 48, "--sequences", 3)
    for pooling, pool in {"mean": lambda x: x.mean(0), "last": lambda x: x[-1], "none": lambda x: x}.items():
        records = cli.records("embed", tiny, *flags, "--pooling", pooling, stdin="\n".join(texts))
        assert [record["text"] for record in records] == texts
        for record, expected in zip(records, states, strict=True):
            assert record["token_count"] == len(expected)
            np.testing.assert_allclose(record["embedding"], pool(expected), rtol=0, atol=TOLERANCE)


def test_a_field_with_a_results_name_is_kept(cli, tiny):
    line = '{"text": "She", "embedding": [1], "token_count": "mine"}'
    (record,) = cli.records("embed", tiny, "--format", "jsonl", stdin=line)
    assert (record["input_embedding"], record["input_token_count"], record["token_count"]) == ([1], "mine", 1)


def test_dimensions_are_cut_before_normalizing(cli, tiny, oracle):
    start = oracle.hidden_states(oracle.encode("It was late"))[:, :5]
    vectors = embed(cli, tiny, "It was late", "--pooling", "none", "--dimensions", 5, "--normalize")
    np.testing.assert_allclose(vectors, start / np.linalg.norm(start, axis=1, keepdims=True), atol=1e-4)
    assert "dimensions is 999" in cli.error("embed", tiny, "-p", "a", "--dimensions", 999, status=2)


@pytest.mark.parametrize("dimensions", [3, 4, 5])  # each length of padding
def test_base64_holds_the_same_bits(cli, tiny, dimensions):
    command = ("embed", tiny, "-p", "It was", "--dimensions", dimensions)
    expected = np.array(cli.records(*command)[0]["embedding"], "<f4").tobytes()
    assert (
        cli.records(*command, "--encoding", "base64")[0]["embedding"] == base64.b64encode(expected).decode()
    )


def test_records_keep_their_fields_and_faults_their_places(cli, tiny):
    lines = [
        {"id": 1, "body": "It was", "embedding": "old"},
        {"id": 2, "body": "late " * 40},
        {"id": 3},
        {"id": 4, "body": ""},
        {"id": 5, "body": "It was"},
    ]
    flags = ("--format", "jsonl", "--column", "body", "--context", 32)
    result = cli("embed", tiny, *flags, stdin="\n".join(map(json.dumps, lines)), status=1)
    first, long, absent, empty, last = map(json.loads, result.stdout.splitlines())
    assert first.pop("input_embedding") == "old"
    assert (first["id"], last["id"]) == (1, 5)
    np.testing.assert_allclose(first["embedding"], last["embedding"], atol=1e-3)
    assert "but the context holds 32" in long["error"]
    assert 'no field "body"' in absent["error"]
    assert (empty["line"], "embedding" in empty) == (4, False)
    assert "3 records of" in result.stderr


def test_a_spreadsheets_table(cli, tiny, tmp_path):
    (tmp_path / "rows.csv").write_text('ID;Text\r\n7;"It was; late"\r\n', encoding="utf-16")
    (row,) = cli.records("embed", tiny, "-f", tmp_path / "rows.csv", "--device", "cpu", "--dtype", "f32")
    assert row["ID"] == "7"
    assert row["embedding"] == embed(cli, tiny, "It was; late").tolist()


def test_an_overflow_is_reported(cli, tmp_path):
    tensors = MODELS["base"].tensors()
    next(values for name, values in tensors.items() if "wpe" in name)[2] = 3e38
    result = cli("embed", write_model(tmp_path, tensors=tensors), "--dtype", "f32", stdin="ab\nabc", status=1)
    short, long = map(json.loads, result.stdout.splitlines())
    assert np.isfinite(short["embedding"]).all()
    assert "NaN or an infinity" in long["error"]


@pytest.fixture
def sentence(tmp_path):
    return shutil.copytree(FIXTURES / "sentence", tmp_path / "model")


def test_a_checkpoint_without_a_head_embeds_by_its_files(cli, sentence, device):
    vector = embed(cli, sentence, SENTENCE["text"], device=device)
    np.testing.assert_allclose(vector, SENTENCE["embedding"], rtol=0, atol=1e-4)
    each = embed(cli, sentence, SENTENCE["text"], "--pooling", "none")
    assert len(each) == len(SENTENCE["text"]) + 1
    np.testing.assert_allclose(embed(cli, sentence, SENTENCE["text"], "--normalize=off"), each[-1], atol=1e-4)
    assert np.linalg.norm(each[-1]) > 2
    assert "there is no head" in cli("inspect", sentence).stdout
    for command in ("run", "score"):
        assert "without a head gives only embeddings" in cli.error(command, sentence, stdin="abc")


def test_the_older_spelling_of_those_files(cli, sentence):
    modules = [("", "Transformer"), ("pool", "Pooling"), ("2_Normalize", "Normalize")]
    listed = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules]
    (sentence / "pool").mkdir()
    flags = {"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}
    write_json(sentence / "pool/config.json", flags)
    write_json(sentence / "modules.json", listed)
    np.testing.assert_allclose(embed(cli, sentence, SENTENCE["text"]), SENTENCE["embedding"], atol=1e-4)
    write_json(sentence / "pool/config.json", {flag: not value for flag, value in flags.items()})
    write_json(sentence / "modules.json", listed[:2])
    each = embed(cli, sentence, "abc", "--pooling", "none")
    np.testing.assert_allclose(embed(cli, sentence, "abc"), each.mean(0), atol=1e-4)


TRANSFORMER, POOLING = {"type": "x.Transformer"}, {"type": "x.Pooling", "path": "1_Pooling"}


@pytest.mark.parametrize(
    ("file", "value", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "weightedmean"}, '"weightedmean" is not supported'),
        ("1_Pooling/config.json", {"pooling_mode_cls_token": True}, '"cls" is not supported'),
        ("1_Pooling/config.json", {"pooling_mode": ["mean", "lasttoken"]}, "several pooling modes"),
        ("1_Pooling/config.json", {"pooling_mode": 3}, "pooling_mode"),
        ("modules.json", [TRANSFORMER, POOLING, {"type": "x.Dense"}], '"x.Dense" is not supported'),
        ("modules.json", [TRANSFORMER, POOLING | {"path": "../model/1_Pooling"}], "not a plain folder name"),
        ("modules.json", [TRANSFORMER, POOLING | {"path": "absent"}], "absent/config.json"),
        ("modules.json", {}, "modules.json"),
    ],
)
def test_files_that_cannot_be_followed_need_an_explicit_pooling(cli, sentence, file, value, message):
    write_json(sentence / file, value)
    assert message in cli.error("embed", sentence, "-p", "abc")
    assert embed(cli, sentence, "abc", "--pooling", "last").shape == (24,)


def test_settings_that_are_not_applied_are_noticed(cli, sentence):
    assert "not applied" not in cli("embed", sentence, "-p", "abc").stderr
    settings = {"prompts": {"query": "Query: "}, "default_prompt_name": "query", "truncate_dim": 8}
    write_json(sentence / "config_sentence_transformers.json", settings)
    write_json(sentence / "sentence_bert_config.json", {"do_lower_case": True})
    notices = cli("embed", sentence, "-p", "abc").stderr
    assert all(words in notices for words in ('put "Query: " before', "option to 8", "in lower case"))
