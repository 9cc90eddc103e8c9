"""Bad input raises a clear exception, before any work, and leaves the model usable."""

import copy
import logging
import pickle
import re
import shutil

import built
import mini_infer
import pytest
from mini_infer import InputError, UsageError, _errors, _library

HEADER = built.HEADER.read_text()


class Table(list):
    """Iterates over the names of its columns, as a DataFrame does."""

    columns = ()


@pytest.mark.parametrize(
    ("call", "given", "options", "kind", "says"),
    [
        ("generate", "a", {"max_token": 1}, UsageError, "did you mean max_tokens"),
        ("generate", "a", {"quantize": "int8"}, UsageError, "no option quantize"),
        ("stream", "a", {"top_p": 2}, UsageError, "top-p cannot be"),
        ("generate", "a", {"temperature": float("nan")}, UsageError, "temperature cannot be"),
        ("generate", "a", {"seed": -1}, UsageError, "seed cannot be"),
        ("generate", "a", {"max_tokens": True}, UsageError, "max-tokens cannot be"),
        ("generate", "a", {"stop": "a\0b"}, UsageError, "NUL"),
        ("generate", "a", {"stop": [b"a"]}, UsageError, "not bytes"),
        ("generate", "a", {"logit_bias": {9999: 1}}, InputError, "9999"),
        ("generate", ["a"] * 50 + ["a " * 600], {}, InputError, "item 50: .* context holds 512"),
        ("generate", ["a", None], {}, InputError, "item 1: .* not NoneType"),
        ("generate", b"a", {}, InputError, "not bytes"),
        ("generate", [1, 2049], {}, InputError, "no token 2049"),
        ("generate", [1, 2**32], {}, InputError, "32-bit"),
        ("generate", [[1.0]], {}, InputError, "integers"),
        ("stream", "a\ud800", {}, InputError, "surrogate at character 1"),
        ("score", [[1, -1]], {}, InputError, "no token -1"),
        ("score", "a", {"context": ""}, InputError, "context is empty"),
        ("score", "", {"context": "a"}, InputError, "adds no token"),
        ("score", [None], {"context": "a"}, InputError, "not NoneType"),
        ("score", ["a"], {"context": ["a", "b"]}, UsageError, "1 texts, but 2 contexts"),
        ("score", "a", {"window": 513}, UsageError, "2 to 512"),
        ("score", "a", {"window": 8, "stride": 8}, UsageError, "1 to 7"),
        ("generate", "a", {"n": 0}, UsageError, "n is 0"),
        ("score", Table(["sentence"]), {}, InputError, "one of its columns"),
        ("score", "a", {"context": Table([0, 1])}, InputError, "one of its columns"),
        ("generate", Table(["prompt"]), {}, InputError, "one of its columns"),
        ("tokenize", 5, {}, InputError, "not int"),
        ("detokenize", [99999], {}, InputError, "has no token"),
        ("chat", "Hello", {}, InputError, "a conversation is a list"),
        ("chat", [{"role": "user"}], {}, InputError, "a conversation is a list"),
        ("chat", [{"role": "user", "content": None}], {}, InputError, "not NoneType"),
        ("chat", [{"role": "user", "content": "", "tool_calls": [1]}], {}, InputError, "tool_calls is not"),
        ("chat", [{"role": "user\0", "content": "a"}], {}, ValueError, "role"),
    ],
)
def test_a_bad_call(model, call, given, options, kind, says):
    before = model.describe()["engine"]["steps"]
    with pytest.raises(kind, match=says):
        getattr(model, call)(given, **options)
    assert model.describe()["engine"]["steps"] == before
    assert len(model.generate("a", max_tokens=1).tokens) == 1


@pytest.mark.parametrize(
    ("name", "options", "kind", "says"),
    [
        ("./absent", {}, mini_infer.FileError, "absent"),
        (None, {}, UsageError, "not NoneType"),
        ("a\0b", {}, UsageError, "NUL"),
        ("tiny", {"temperature": 1}, UsageError, "no option temperature"),
        ("tiny", {"dtype": "f8"}, UsageError, "f16, bf16"),
        ("tiny", {"context": 513}, UsageError, "512 positions"),
        ("tiny", {"device": "cuda:99"}, mini_infer.DeviceError, "."),
    ],
)
def test_a_model_that_does_not_open(tiny, name, options, kind, says):
    with pytest.raises(kind, match=says) as caught:
        mini_infer.Model(tiny if name == "tiny" else name, **options)
    again = pickle.loads(pickle.dumps(caught.value))  # as a worker process would send it
    assert (type(again), str(again)) == (kind, str(caught.value))


def test_a_model_without_a_tokenizer_takes_ids(model, tiny, tmp_path):
    for name in ["config.json", "model.safetensors"]:
        shutil.copy(tiny / name, tmp_path)
    with mini_infer.Model(tmp_path, dtype="f32", threads=1) as bare:
        result = bare.generate([5, 6], max_tokens=4)
        assert (result.text, result.tokens) == ("", model.generate([5, 6], max_tokens=4).tokens)
        with pytest.raises(UsageError, match="no tokenizer"):
            bare.generate("a")


def test_an_exception_from_progress_ends_the_opening(tiny):
    seen = []
    mini_infer.Model(tiny, threads=1, progress=lambda *step: seen.append(step)).close()
    assert seen[-1][:2] == ("load", str(tiny))
    assert seen[-1][2] == seen[-1][3] > 0
    with pytest.raises(ZeroDivisionError):
        mini_infer.Model(tiny, threads=1, progress=lambda *_: 1 / 0)


def test_notices_are_logged(model, caplog):
    model.generate([5] * 510, max_tokens=9)
    [(logger, level, message)] = caplog.record_tuples
    assert (logger, level) == ("mini_infer", logging.WARNING)
    assert "at most 3 of the 9" in message


def test_a_handle_cannot_be_copied(model):
    for duplicate in [copy.copy, pickle.dumps]:
        with pytest.raises(TypeError, match="open one in each process"):
            duplicate(model)


def test_the_binding_agrees_with_the_header():
    statuses = {int(value): name for name, value in re.findall(r"MINF_ERROR_(\w+) = (\d+)", HEADER)}
    assert statuses.keys() == _errors.BY_STATUS.keys()
    for value, name in statuses.items():
        assert name in _errors.BY_STATUS[value].__name__.upper()
    for name, (result, *arguments) in _library.SIGNATURES.items():
        returned, listed = re.search(rf"MINF_API ([^(]*){name}\(([^)]*)\)", HEADER).groups()
        assert (returned == "minf_status ") == (result is _library.c_int)
        sizes = [bool(re.fullmatch(r"\s*size_t \w+", each)) for each in listed.split(",") if each != "void"]
        assert sizes == [each is _library.SIZE for each in arguments], name
