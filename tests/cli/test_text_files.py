"""Text and JSON Lines files as people save them."""

import codecs
import gzip
import json

import pytest

LINES = ["She said “yes” to the café.", "日本語 and 😀 too.", "The end."]
TEXT = "".join(f"{line}\n" for line in LINES)
RECORDS = "".join(json.dumps({"text": line}, ensure_ascii=False) + "\n" for line in LINES)

ENCODINGS = {
    "utf-8-bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16-le": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}
LINE_ENDS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}
LAYOUTS = {
    "no-final-newline": lambda text: text[:-1].encode(),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n \t\n\n")).encode(),
    "joined-files": lambda text: b"".join(
        line.encode("utf-8-sig") for line in text.splitlines(keepends=True)
    ),
}


@pytest.mark.parametrize(("name", "text"), [("in.txt", TEXT), ("in.jsonl", RECORDS)], ids=["text", "jsonl"])
def test_score_gives_the_clean_files_result(cli, tiny, tmp_path, name, text):
    path = tmp_path / name
    path.write_bytes(text.encode())
    clean = cli.records("score", tiny, "-f", path)
    assert [record["text"] for record in clean] == LINES
    for form, save in {**ENCODINGS, **LINE_ENDS, **LAYOUTS}.items():
        path.write_bytes(save(text))
        assert cli.records("score", tiny, "-f", path) == clean, form


def test_perplexity_gives_the_clean_files_result(cli, tiny):
    clean = cli.json("perplexity", tiny, stdin=TEXT)["logprob"]
    for form, save in {**ENCODINGS, **LINE_ENDS}.items():
        assert cli.json("perplexity", tiny, stdin=save(TEXT))["logprob"] == clean, form


def test_carriage_returns_are_dropped_with_a_notice_or_kept_on_request(cli, tiny, oracle):
    saved = LINE_ENDS["crlf"](TEXT)
    assert "CRLF" in cli("perplexity", tiny, stdin=saved).stderr
    assert cli.json("perplexity", tiny, "--keep-cr", stdin=saved)["total_tokens"] == len(
        oracle.encode(saved.decode())
    )


@pytest.mark.parametrize("form", ENCODINGS)
def test_characters_survive_the_ends_of_reads(cli, tiny, oracle, tmp_path, form):
    text = "😀" * 40_000  # after a two-byte mark, every 64 KiB falls within a character
    (tmp_path / "in.txt").write_bytes(ENCODINGS[form](text))
    assert cli.json("tokenize", tiny, "-f", tmp_path / "in.txt")["tokens"] == oracle.encode("😀") * 40_000


def test_lines_survive_the_ends_of_reads(cli, tiny, tmp_path):
    records = [{"text": "a", "id": i, "padding": "é" * (i * 7919 % 50_000)} for i in range(30)]
    (tmp_path / "in.jsonl").write_bytes("".join(f"{json.dumps(r)}\r\n" for r in records).encode())
    nothing = {"logprob": 0, "scored_tokens": 0, "perplexity": None}
    assert cli.records("score", tiny, "-f", tmp_path / "in.jsonl") == [r | nothing for r in records]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TEXT.encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        (TEXT.encode("utf-16-be"), "UTF-16 without a byte-order mark"),
        (TEXT.encode("utf-32"), "UTF-32"),
        (gzip.compress(TEXT.encode()), "gzip"),
        (b"\xff\xfea\0\x3d\xd8b\0", "byte offset 4"),
        (b"\xff\xfea\0b", "ends within a character"),
    ],
    ids=["utf-16-le", "utf-16-be", "utf-32", "gzip", "surrogate", "cut"],
)
def test_other_forms_are_named(cli, tiny, data, message):
    for command in ("tokenize", "score"):
        assert message in cli.error(command, tiny, stdin=data)


def test_invalid_utf8_is_located(cli, tiny):
    assert "byte offset 3" in cli.error("run", tiny, stdin=b"caf\xe9 au lait")
    assert "byte offset 6" in cli.error("perplexity", tiny, stdin=codecs.BOM_UTF8 + b"caf\xe9")
    assert "byte offset 1" in cli.error("tokenize", tiny, "-p", b"a\xed\xa0\x80")
    before, bad, after = cli.records("score", tiny, stdin=b"a b\ncaf\xe9\na b\n", status=1)
    assert before["logprob"] == pytest.approx(after["logprob"], rel=1e-3)
    assert bad["line"] == 2
    assert "byte offset 3" in bad["error"]


def test_empty_file_has_no_records(cli, tiny):
    result = cli("score", tiny)
    assert result.stdout == ""
    assert "is empty" in result.stderr


@pytest.mark.parametrize("command", ["run", "tokenize", "perplexity", "score"])
def test_unreadable_files_are_named(cli, tiny, tmp_path, command):
    assert f"{tmp_path}/absent: No such file" in cli.error(command, tiny, "-f", tmp_path / "absent")
    assert "is a folder" in cli.error(command, tiny, "-f", tmp_path)
