"""`chat`, through pipes and a pseudo-terminal, on models/tiny with a template of its own."""

import contextlib
import fcntl
import json
import os
import select
import shutil
import signal
import termios
import time
from pathlib import Path

import pytest
from cli_oracle import PASSAGE
from cli_terminal import read_until

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if enable_thinking is false %}Quick, {% endif %}assistant:"
)
LONG = " ".join(PASSAGE.split())


def rendered(*turns, system=None):
    roles = ["user", "assistant"] * len(turns)
    messages = [("system", system)] * (system is not None) + list(zip(roles, turns, strict=False))
    return "".join(f"{role}: {text}<|endoftext|>" for role, text in messages) + "assistant:"


@pytest.fixture
def model(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def test_each_reply_reports_its_own_drafts(cli, model):
    words = ("chat", model, "--choice", "that it was a very fine morning", "--speculate", "auto")
    replies = cli.records(*words, "--json", stdin="Hi\n/clear\nHi\n")
    accepted, drafted = replies[0]["accepted_tokens"], replies[0]["drafted_tokens"]
    assert 0 < accepted <= drafted
    assert cli(*words, stdin="Hi\n").stderr.count(f"; {accepted} of {drafted} drafts accepted;") == 1
    assert replies[-1]["accepted_tokens"] < len(replies[-1]["tokens"])


def test_turns_from_a_pipe_reuse_the_cache_and_change_nothing(cli, model, oracle, device):
    words = ("chat", model, "--device", device, "--dtype", "f32", "--system", "Be kind.", "-n", 8)
    lines = f"\ufeff{LONG}\r\n\n/exit\n{LONG}"
    first, second, third = replies = cli.records(*words, "--json", stdin=lines)
    turns = [LONG, first["text"], "/exit", second["text"], LONG]
    assert third["prompt_tokens"] == oracle.encode(rendered(*turns, system="Be kind."))
    assert first["reused_tokens"] == 0
    assert third["reused_tokens"] >= len(second["prompt_tokens"]) // 64 * 64 > 0

    fresh = cli.records(*words, "--json", "--prefix-reuse", "off", stdin=lines)
    assert [(r["tokens"], r["reused_tokens"]) for r in fresh] == [(r["tokens"], 0) for r in replies]
    alone = cli.json("run", model, *words[2:6], "-n", 8, "-p", rendered(*turns, system="Be kind."))
    assert alone["tokens"] == third["tokens"]
    assert cli(*words, stdin=lines).stdout == "".join(reply["text"] + "\n" for reply in replies)


def test_one_message_stays_text(cli, model, oracle):
    text = "One <|endoftext|>\ntwo {{ 1 }}\n"
    (reply,) = cli.records("chat", model, "-f", "-", "-n", 1, "--json", "--thinking", "off", stdin=text)
    assert oracle.decode(reply["prompt_tokens"]) == f"user: {text}<|endoftext|>Quick, assistant:"
    assert reply["prompt_tokens"].count(oracle.bos) == 1


def test_the_checkpoints_defaults_are_shown_and_can_be_overridden(cli, model):
    def reply(*flags):
        return cli("chat", model, "-p", "Hello", "--ignore-eos", *flags)

    greedy = reply("-n", 20).stdout
    sampled = reply("-n", 20, "--temperature", 2, "--top-k", 50, "--seed", 1).stdout
    settings = {"do_sample": True, "temperature": 2, "top_k": 50, "max_new_tokens": 20}
    (model / "generation_config.json").write_text(json.dumps(settings))
    shown = reply("--seed", 1)
    assert shown.stdout == sampled != greedy
    assert (
        "from generation_config.json: temperature 2, top-k 50, max-tokens 20; yours: seed 1" in shown.stderr
    )
    assert "stopped at max-tokens" in shown.stderr
    assert reply("--temperature", 0).stdout == greedy
    assert reply().stdout != reply().stdout


def test_a_full_context_is_said(cli, model):
    result = cli("chat", model, "--context", 40, "--ignore-eos", "--json", stdin="Hello\nMore\n", status=1)
    reply = json.loads(result.stdout)
    assert len(reply["prompt_tokens"] + reply["tokens"]) == 40
    assert "the context is full; --context goes up to 512" in result.stderr
    assert "error: not sent" in result.stderr


def test_a_piped_line_that_cannot_be_sent_is_named(cli, model):
    result = cli("chat", model, "-n", 1, stdin=b"a\n\nb\n\xff\n", status=1)
    assert "not sent (line 4)" in result.stderr


def test_what_cannot_chat_says_so(cli, tiny, model, tmp_path):
    assert "no chat template" in cli.error("chat", tiny)
    assert "SmolLM2-135M-Instruct" in cli.error("chat")
    assert "UTF-8" in cli.error("chat", model, stdin=b"caf\xe9\n")
    (tmp_path / "own.jinja").write_text("{% include 'a' %}")
    assert "'include'" in cli.error("chat", model, "--chat-template", tmp_path / "own.jinja")
    (model / "chat_template.jinja").write_text("{% include 'a' %}")
    assert "'include'" in cli.error("chat", model)
    assert cli("run", model, "-p", "a", "-n", 1).stdout


def test_the_default_model_answers_and_ends_its_turn(cli):
    usual = {name: None for name in cli.env if name.startswith("HF_")} | dict(os.environ)
    lines = "What is the capital of France?\nAnd of Italy?\n"
    result = cli("chat", "-n", 40, "--json", stdin=lines, env=usual, status=None)
    if "taken as a hub name" in result.stderr:
        pytest.skip(result.stderr)
    first, second = map(json.loads, result.stdout.splitlines())
    assert (first["text"], first["finish_reason"]) == ("The capital of France is Paris.", "stop")
    assert "Rome" in second["text"]
    earlier = first["prompt_tokens"] + first["tokens"]
    assert second["prompt_tokens"][: len(earlier)] == earlier


class Terminal:
    """The keyboard and screen of a chat. `last` is what the screen showed for the last keys."""

    def __init__(self, descriptor, process):
        self.descriptor, self.process = descriptor, process
        self.last = ""

    def type(self, keys, until=b"\n\x1b[1m>\x1b[0m "):
        """By default, waits for the prompt on a new line: editing draws it again on its own."""
        os.write(self.descriptor, keys.encode())
        self.last = read_until(self.descriptor, until).decode()
        return self.last

    def reply(self, keys):
        self.type(keys)
        return json.loads(self.process.stdout.readline())


@contextlib.contextmanager
def chatting(cli, *words, env=None, **streams):
    ours, theirs = os.openpty()

    def take_terminal():
        os.setsid()
        fcntl.ioctl(0, termios.TIOCSCTTY)

    streams = {"stdin": theirs, "stderr": theirs, **{k: v or theirs for k, v in streams.items()}}
    with cli.start("chat", *words, env=env, preexec_fn=take_terminal, **streams) as process:
        os.close(theirs)
        try:
            terminal = Terminal(ours, process)
            terminal.type("")
            yield terminal
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(ours)


def test_commands_at_a_terminal(cli, model, oracle):
    with chatting(cli, model, "--json", "-n", 4, "--system", "S", "--ignore-eos") as terminal:

        def prompt(keys):
            return oracle.decode(terminal.reply(keys)["prompt_tokens"])

        assert "replies  greedy" in terminal.last
        assert "nothing to undo" in terminal.type("/undo\n")
        first = terminal.reply("Hello\n")["text"]
        assert prompt("/no_think\n") == rendered("Hello", first, "/no_think", system="S")
        terminal.type("/undo\n")
        assert "context of 512 has no room for a reply; /undo" in terminal.type(f"{LONG * 12}\n")
        assert "Ctrl-D" in terminal.type("dropped\x03")
        assert prompt("a\nb\n") == rendered("Hello", first, "a\nb", system="S")
        assert "afresh" in terminal.type("/clear \n")
        terminal.type("one\\\n", until=b"\n")
        assert prompt("two\n") == rendered("one\ntwo", system="S")
        assert "yours: max-tokens 2" in terminal.type("/set max-tokens 2 \n")
        assert "1 or more" in terminal.type("/set max-tokens 0\n")
        assert "0 to 1" in terminal.type("/set top-p 7\n")
        assert "none of temperature" in terminal.type("/set heat 7\n")
        assert len(terminal.reply("Go\n")["tokens"]) == 2
        assert "/undo" in terminal.type("/help\n")
        terminal.type("/exit \n", until=None)


def test_lines_can_be_edited_and_recalled(cli, model, oracle):
    left, up = "\x1b[D", "\x1b[A"
    with chatting(cli, model, "--json", "-n", 1, env={"LC_ALL": "C"}) as terminal:

        def sent(keys):
            prompt = oracle.decode(terminal.reply(keys)["prompt_tokens"])
            terminal.type("/clear\n")
            return prompt

        assert sent(f"caé 日本x\x7f{left * 4}f\n") == rendered("café 日本")
        assert sent(f"{up * 2}\t😀\n") == rendered("café 日本\t😀")
        assert "yours: top-k 7" in terminal.type("/set top-k" + " " * 5000 + "7\n")
        terminal.type("\x04", until=None)


def test_a_reply_streams_to_the_terminal_until_ctrl_d(cli, model):
    expected = cli("chat", model, "-p", "Hello", "-n", 9).stdout
    with chatting(cli, model, "-n", 9, stdout=None) as terminal:
        assert expected in terminal.type("Hello\n").replace("\r\n", "\n")
        assert "cached; context" in terminal.last
        terminal.type("\x04", until=None)


def test_a_paste_waits_for_its_last_line_and_ctrl_d_may_be_typed_ahead(cli, model, oracle):
    with chatting(cli, model, "--json", "-n", 1) as terminal:
        terminal.type("one\ntwo", until=b"two")
        time.sleep(0.3)
        assert oracle.decode(terminal.reply("!\n")["prompt_tokens"]) == rendered("one\ntwo!")
        terminal.type("more\n\x04", until=None)
        assert json.loads(terminal.process.stdout.readline())["tokens"]


def wait_until_writing_to_stdout(pid):
    """Until it is blocked in a system call whose first argument is 1."""
    for _ in range(6000):
        if Path(f"/proc/{pid}/syscall").read_text().split()[1:2] == ["0x1"]:
            return
        time.sleep(0.01)
    pytest.fail("the reply never started")


def test_ctrl_c_ends_a_reply_and_not_the_chat(cli, model):
    # A full pipe holds the program at its first write, however fast it generates.
    ours, theirs = os.pipe()
    filler = b"." * fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, 4096)
    with chatting(cli, model, "--ignore-eos", stdout=theirs) as terminal:
        for _ in range(2):
            os.write(theirs, filler)
            terminal.type("Hello\n", until=b"\n")
            wait_until_writing_to_stdout(terminal.process.pid)
            terminal.process.send_signal(signal.SIGINT)
            os.read(ours, len(filler))
            assert "the reply was interrupted" in terminal.type("")
            assert 0 < len(os.read(ours, 4096)) < 100
        terminal.type("\x04", until=None)
    os.close(ours)
    os.close(theirs)


def test_a_long_line_typed_during_a_reply_gets_a_notice(cli, model):
    ours, theirs = os.pipe()
    filler = b"." * fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, 4096)
    os.write(theirs, filler)
    with chatting(cli, model, "-n", 1, "--ignore-eos", stdout=theirs) as terminal:
        terminal.type("Hello\n", until=b"\n")
        wait_until_writing_to_stdout(terminal.process.pid)
        os.write(terminal.descriptor, b"/exit" + b" " * 5000 + b"\n")
        typed = os.open(f"/proc/{terminal.process.pid}/fd/0", os.O_RDONLY | os.O_NOCTTY)
        assert select.select([typed], [], [], 60)[0]  # the whole line has arrived
        os.close(typed)
        os.read(ours, len(filler))
        assert "cuts a line at 4095 bytes" in terminal.type("", until=None)
    os.close(ours)
    os.close(theirs)
