"""Terminals, Ctrl-C, closed pipes and full disks."""

import fcntl
import json
import os
import signal

import pytest
from cli_oracle import PASSAGE
from cli_terminal import on_terminal, read_until

BRIEF_BENCH = ("--prompt-tokens", 4, "-n", 1, "--repeats", 1)


def test_progress_is_drawn_within_the_terminal_and_erased(cli, tiny):
    status, shown = on_terminal(cli, "perplexity", tiny, "-p", PASSAGE, streams=["stderr"], columns=40)
    assert status == 0
    *drawings, last = shown.split("\r")
    assert any("] 100%" in drawing for drawing in drawings)
    assert all(len(drawing.split("\n")[-1].replace("\x1b[K", "")) < 40 for drawing in drawings)
    assert last == "\x1b[K"


def test_no_progress_in_a_log_or_on_a_dumb_terminal(cli, tiny):
    logged = cli("perplexity", tiny, "-p", PASSAGE).stderr
    _, shown = on_terminal(cli, "perplexity", tiny, "-p", PASSAGE, env={"TERM": "dumb"})
    assert not {"\r", "\x1b"} & set(logged + shown)


def test_no_color(cli, tiny):
    for words in (("rnu",), ("bench", tiny, *BRIEF_BENCH)):
        assert "\x1b[0m" in on_terminal(cli, *words)[1]
        assert "\x1b[0m" not in on_terminal(cli, *words, env={"NO_COLOR": "1"})[1]


def test_generated_control_characters_do_not_reach_a_terminal(cli, tiny):
    words = ("run", tiny, "-p", "a", "-n", 400, "--temperature", 1000, "--ignore-eos")
    controls = {chr(code) for code in range(32)} - {"\n", "\t"}
    assert controls & set(cli(*words).stdout)
    _, shown = on_terminal(cli, *words, streams=["stdout"])
    assert not controls & set(shown)
    assert shown.endswith("\n")


@pytest.mark.parametrize("command", ["run", "tokenize", "perplexity", "score"])
def test_a_terminal_is_not_waited_on_for_text(cli, tiny, command):
    status, shown = on_terminal(cli, command, tiny, streams=["stdin", "stderr"])
    assert status == 2
    assert "needs text" in shown


def test_ctrl_c_ends_a_generation_and_still_reports(cli, tiny):
    # A full pipe holds the program at its first write, however fast it generates.
    ours, theirs = os.pipe()
    filler = b"." * fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, 4096)
    os.write(theirs, filler)
    with cli.start("run", tiny, "-p", "She", "-n", 9999, "--ignore-eos", stdout=theirs) as process:
        os.close(theirs)
        read_until(process.stderr.fileno(), b"new tokens follow")  # the notice that the context is the limit
        process.send_signal(signal.SIGINT)
        read_until(ours)
        report = read_until(process.stderr.fileno()).decode()
    os.close(ours)
    assert process.returncode == 0
    assert "finish reason: cancelled" in report
    assert "measured peak" in report


def test_ctrl_c_leaves_whole_records(cli, tiny):
    with cli.start("score", tiny, bufsize=0) as process:
        process.stdin.write(b"a b\n")
        out = read_until(process.stdout.fileno(), b"\n")
        process.send_signal(signal.SIGINT)
        out += read_until(process.stdout.fileno())
        assert process.wait() == -signal.SIGINT
    assert json.loads(out)["text"] == "a b"


def every_command(tiny):
    yield from (("--help",), ("inspect", tiny), ("bench", tiny, *BRIEF_BENCH))
    yield from ((command, tiny) for command in ("run", "tokenize", "perplexity", "score"))


@pytest.mark.parametrize("restore_signals", [True, False])
def test_a_closed_pipe_ends_the_program_quietly(cli, tiny, restore_signals):
    ours, theirs = os.pipe()
    os.close(ours)
    for words in every_command(tiny):
        result = cli(
            *words, stdin="She had", stdout=theirs, status=-signal.SIGPIPE, restore_signals=restore_signals
        )
        assert "error" not in result.stderr
    os.close(theirs)


def test_a_full_disk_is_an_error(cli, tiny):
    with open("/dev/full", "wb") as full:
        for words in every_command(tiny):
            assert "No space left" in cli.error(*words, stdin="She had", stdout=full)
