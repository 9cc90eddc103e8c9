"""Model.embed. tests/cli holds the program's embeddings to transformers."""

import json

import built
import mini_infer
import numpy as np
import pytest

TEXTS = ["It was late", "Her sister asked a great many questions, " * 10]


def test_one_text_gives_a_list_of_floats_and_many_a_list_of_those(model, program):
    expected = [record["embedding"] for record in program("embed", stdin="\n".join(TEXTS))]
    vector = model.embed(TEXTS[0])
    assert (type(vector), type(vector[0])) == (list, float)
    np.testing.assert_allclose(vector, expected[0], atol=1e-4)
    np.testing.assert_allclose(model.embed(TEXTS * 20), expected * 20, atol=1e-4)
    assert model.embed(model.tokenize(TEXTS[0])) == vector
    assert model.embed([]) == []


def test_pooling_and_normalizing(model):
    done = []
    short, long = model.embed(TEXTS, pooling="none", progress=lambda *report: done.append(report[2]))
    assert (len(short), done) == (len(model.tokenize(TEXTS[0])), [0, 1, 2])
    np.testing.assert_allclose(model.embed(TEXTS[1], pooling="mean"), np.mean(long, 0), atol=1e-4)
    start = np.array(long[-1][:6])
    vector = model.embed(TEXTS[1], pooling="last", normalize=True, dimensions=6)
    np.testing.assert_allclose(vector, start / np.linalg.norm(start), atol=1e-4)


def test_more_unpooled_rows_than_a_step_returns(tiny, model):
    with mini_infer.Model(tiny, dtype="f32", threads=1, step_tokens=4096, sequences=40) as wide:
        found = wide.embed([TEXTS[1]] * 40, pooling="none")
        assert wide.describe()["engine"]["steps"] == -(-40 * len(found[0]) // 1024) > 1
    np.testing.assert_allclose(found, [model.embed(TEXTS[1], pooling="none")] * 40, atol=1e-4)


def test_only_the_last_tokens_state_can_skip_a_cached_prefix(tiny):
    with mini_infer.Model(tiny, dtype="f32", threads=1, prefix_reuse=True) as cached:
        for pooling, reused in (("mean", 0), ("none", 0), ("last", 64)):
            vector = cached.embed(TEXTS[1], pooling=pooling)
            assert cached.describe()["engine"]["reused_tokens"] == reused
        np.testing.assert_allclose(vector, cached.embed(TEXTS[1], pooling="none")[-1], atol=1e-4)


def test_refusals(model):
    with pytest.raises(mini_infer.InputError, match=r"item 1: the text has \d+ tokens, but the context"):
        model.embed(["a", "late " * 3000])
    with pytest.raises(mini_infer.InputError, match="item 1: the text has no tokens"):
        model.embed(["a", ""])
    with pytest.raises(mini_infer.UsageError, match="pooling cannot be"):
        model.embed("a", pooling="max")
    with pytest.raises(mini_infer.UsageError, match="dimensions is 999"):
        model.embed("a", dimensions=999)


def test_a_checkpoints_own_defaults():
    fixtures = built.TINY.parents[1] / "tests/fixtures/checkpoints"
    reference = json.loads((fixtures / "embedding_references.json").read_text())["sentence"]
    with mini_infer.Model(fixtures / "sentence", dtype="f32", threads=1) as headless:
        np.testing.assert_allclose(headless.embed(reference["text"]), reference["embedding"], atol=1e-4)
        assert headless.describe()["model"]["head"] == 0
        with pytest.raises(mini_infer.FileError, match="only embeddings"):
            headless.generate("abc")
