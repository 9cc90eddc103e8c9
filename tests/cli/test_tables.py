"""`score` on tables, and its CSV."""

import csv
import io
import json
import math
import subprocess
from pathlib import Path

import pytest
from cli_terminal import on_terminal, read_until

TEXTS = ["It was a fine morning.", 'She said, "Café; yes?"', "Two\nlines."]
ROWS = [["id", "text"], *([str(i), text] for i, text in enumerate(TEXTS))]


def table(rows=ROWS, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


@pytest.fixture
def score(cli, tiny, tmp_path):
    def run(data, *flags, name="in.csv", **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        result = cli("score", tiny, "-f", tmp_path / name, "--dtype", "f32", *flags, **options)
        as_csv = "--output-format=csv" in flags
        lines = io.StringIO(result.stdout)
        result.rows = list(csv.DictReader(lines, strict=True) if as_csv else map(json.loads, lines))
        return result

    return run


def test_tables_as_people_save_them(score, oracle):
    clean = score(table()).rows
    assert [[row["id"], row["text"]] for row in clean] == ROWS[1:]
    expected = [oracle.logprobs(oracle.encode(text)).sum() for text in TEXTS]
    assert [row["logprob"] for row in clean] == pytest.approx(expected, abs=5e-3)
    for saved in [
        table(delimiter=";"),
        table(quoting=csv.QUOTE_ALL),
        table().replace("\n", "\r\n").encode("utf-8-sig"),
        table(delimiter="\t").encode("utf-16"),
        'sep=,\n"Pilot; 2,\n\n' + table(),
        table([[*row, ""] for row in [*ROWS[:2], ["", ""], [], ROWS[0], *ROWS[2:]]]),
        table().replace("id,", "id , ", 1).replace("0,", "0, ").replace("1,", "1, "),
    ]:
        assert score(saved).rows == clean, saved
    assert score(table(delimiter="\t"), name="in.TSV").rows == clean
    assert score(table(), "--format", "csv", name="in.txt").rows == clean
    assert "--format csv" in score(table(), name="in.txt").stderr


def test_the_column(score):
    saved = "Title\nid;Énoncé\n1;a b\n"
    named = score(saved, "--column", "éNONCÉ")
    assert [(row["Énoncé"], row["scored_tokens"]) for row in named.rows] == [("a b", 1)]
    assert "line 2 is the header" in named.stderr
    assert 'columns are "id", "Énoncé"' in score(saved, "--column", "x", status=1).stderr
    lines = score(saved)
    assert [row["text"] for row in lines.rows] == saved.splitlines()
    assert "--column NAME" in lines.stderr
    assert "more than one" in score("text,text\n", status=1).stderr
    assert score("TEXT\nYes, sir; no\n").rows[0]["TEXT"] == "Yes, sir; no"
    assert score('{"s": "a b"}', "--column", "s", name="in.jsonl").rows[0]["scored_tokens"] == 1
    (row,) = score(",logprob,a,a,text\n1,2,3,4,x\n").rows
    assert [row[name] for name in ("column_1", "input_logprob", "a", "a_4")] == list("1234")


def test_a_bad_row_harms_no_other(score):
    result = score(b'id\ttext\n1\t"Yes," she said.\n2\t"Open\n3\ta\tb\n4\n5\t\xe9\n6\tgood\n', status=1)
    assert [row["text"] for row in result.rows[:2]] == ['"Yes," she said.', '"Open']
    assert [row.get("line") for row in result.rows] == [None, None, 4, 5, 6, None]
    assert result.stderr.count("does not enclose") == 1


def test_memory_does_not_grow_with_a_table(cli, tiny):
    def peak(process):
        for _ in range(500):
            process.stdin.write(b'a,"' + b"x" * 20_000 + b'"\n')
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])

    env = {"ASAN_OPTIONS": "quarantine_size_mb=0"}
    with cli.start("score", tiny, "--format", "csv", stdout=subprocess.DEVNULL, env=env) as process:
        process.stdin.write(b"text,note\n")
        peaks = [peak(process) for _ in range(5)]
        process.communicate()
    assert peaks[-1] - peaks[1] < 10_000  # kB, over 30 MB of rows


def test_a_table_is_answered_before_it_ends(cli, tiny):
    with cli.start("score", tiny, "--column", "text", bufsize=0) as process:
        process.stdin.write(b"id,text\n7,a b\n")
        assert json.loads(read_until(process.stdout.fileno(), b"\n"))["id"] == "7"
        process.communicate()


def test_csv_has_a_row_a_record_or_a_word(score):
    saved = "word,text\n7,Wickedness was here.\n8,\n"
    record, _ = score(saved, "--per-word").rows
    row, empty = score(saved, "--output-format=csv").rows
    assert (row["word"], float(row["logprob"]), empty["surprisal_bits"]) == ("7", record["logprob"], "")
    assert float(row["surprisal_bits"]) == pytest.approx(-record["logprob"] / math.log(2))
    partial, *whole, empty = score(saved, "--output-format=csv", "--per-word").rows
    assert record["words"][0]["scored_tokens"] > 0
    assert (partial["word"], partial["logprob"], partial["surprisal_bits"]) == ("Wickedness", "", "")
    assert (partial["input_word"], empty["input_word"], empty["word"]) == ("7", "8", "")
    for row, word in zip(whole, record["words"][1:], strict=True):
        assert row["word"] == word["text"]
        assert float(row["surprisal_bits"]) == pytest.approx(-word["logprob"] / math.log(2))


def test_csv_of_json_lines(score):
    lines = 'bad\n{"n": -1.5e3, "s": "12", "context": "Wicked", "continuation": "ness was"}\n'
    bad, rest, word = score(lines, "--output-format=csv", "--per-word", name="in.jsonl", status=1).rows
    assert bad["error"].startswith("line 1: not a JSON object")
    assert (rest["n"], rest["s"], rest["word"], rest["surprisal_bits"]) == ("-1.5e3", "'12", "ness", "")
    assert (word["boundary_moved"], word["error"], float(word["surprisal_bits"]) > 0) == ("false", "", True)


def test_text_stays_text_in_a_spreadsheet(score):
    risky = ["=1+1", "+1", "-x", "@a", " =1", "\t1", "'Tis", "007", "2E10", "1/2", "May 5", "€5", "1" * 16]
    risky += ["9 pm", "2024-01-02T03:04"]
    values, plain = ["12", "-0.5", "1e-05", "TRUE"], ["3 dogs", "a;=1", "P1", "3 кота"]
    saved = table([["=h", "text"], *([cell] * 2 for cell in risky + values + plain)], quoting=csv.QUOTE_ALL)
    rows = score(saved, "--output-format=csv").rows
    assert [row["text"] for row in rows] == [f"'{cell}" for cell in risky + values] + plain
    assert [row["'=h"] for row in rows] == [f"'{cell}" for cell in risky] + values + plain


def test_csv_for_a_file_and_for_a_terminal(cli, tiny, tmp_path):
    (tmp_path / "in.txt").write_text("é\x1b[2J\x9b", encoding="utf-8")
    words = ("score", tiny, "-f", tmp_path / "in.txt", "--output-format", "csv")
    with (tmp_path / "out.csv").open("wb") as out:
        cli(*words, stdout=out)
    assert (tmp_path / "out.csv").read_bytes() == cli(*words).stdout.encode("utf-8-sig")
    assert "é\\x1B[2J\\xC2\\x9B," in on_terminal(cli, *words, streams=["stdout"])[1]
