"""`batch`: its inputs, its results and --resume."""

import json
import re
import shutil
import signal
import time
from pathlib import Path

import jsonschema
import pytest
from cli_terminal import on_terminal, read_until
from scripted_model import ScriptedModel
from tool_cases import CALLS, REPLIES, THOUGHT, TOOLS

ROOT = Path(__file__).resolve().parents[2]
CHAT = ("--chat-template", ROOT / "tests/server/chat_template.jinja")
PROMPTS = [
    "It was a fine morning, and",
    "She",
    "My dear Miss Woodhouse, I do not think that",
    "“Yes,” said é",
]
WORDS = (ROOT / "tests/models/passage.txt").read_text().split()
# Texts of unequal lengths, whose log-probabilities show every bit that batching changes.
SAMPLED = (
    "--temperature",
    1,
    "--seed",
    7,
    "--stop",
    ",",
    "-n",
    12,
    "--logprobs",
    "--sequences",
    4,
    "--block",
    16,
)


def lines_of(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def records_of(text):
    return [json.loads(line) for line in text.splitlines()]


def user(text):
    return [{"role": "user", "content": text}]


@pytest.fixture
def batch(cli, tiny):
    """Runs the command, on JSON Lines if given a list."""

    def run(given, *flags, model=tiny, **options):
        more = ("--format", "jsonl") if isinstance(given, list) else ()
        stdin = lines_of(given) if more else given
        return cli("batch", model, "--device", "cpu", "--threads", 1, *more, *flags, stdin=stdin, **options)

    return run


@pytest.mark.parametrize(
    "flags", [(), ("-n", 30, "--stop", ",", "--repetition-penalty", 1.3), ("-n", 0), ("-n", 9, "--add-bos")]
)
def test_each_record_gets_what_run_gives(cli, tiny, device, flags):
    flags = (tiny, "--device", device, "--dtype", "f32", *flags)
    alone = [cli.json("run", *flags, "-p", prompt) for prompt in PROMPTS]
    assert cli.records("batch", *flags, "--sequences", 3, stdin="\n\n".join(PROMPTS)) == [
        {
            "prompt": prompt,
            "text": one["text"],
            "finish_reason": one["finish_reason"],
            "prompt_tokens": len(one["prompt_tokens"]),
            "completion_tokens": len(one["tokens"]),
        }
        for prompt, one in zip(PROMPTS, alone, strict=True)
    ]


def test_logprobs_are_runs(cli, tiny):
    flags = (tiny, "--device", "cpu", "-n", 4, "--top-logprobs", 2)
    expected = cli.json("run", *flags, "-p", "She")["logprobs"]
    assert cli.records("batch", *flags, stdin="She")[0]["logprobs"] == expected


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", "\ufeffShe said\r\n\r\nIt was\r\n".encode("utf-16-le")),
        ("a.csv", b'My prompts\n\nid;Prompt\n1;"She said"\n;\n2;It was'),
        ("a.tsv", b"\xef\xbb\xbfprompt\tid\rShe said\t1\rIt was\t2\r"),
        (
            "a.jsonl",
            b'{"prompt": "She\\u0020said", "body": "a letter"}\n\n{"messages": null, "prompt": "It was"}',
        ),
    ],
)
def test_every_kind_of_file_draws_the_same(batch, tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    texts = [
        [record["text"] for record in records_of(result.stdout)]
        for result in (batch("", "-f", tmp_path / name, *SAMPLED), batch("She said\nIt was", *SAMPLED))
    ]
    assert texts[0] == texts[1]
    assert len(texts[0]) == 2


def test_conversations_get_what_chat_gives(batch, cli, tiny):
    flags = (*CHAT, "-n", 9, "--dtype", "f32")
    expected = cli.json("chat", tiny, *flags, "--system", "Be brief.", "-p", "Hello")
    messages = [{"role": "system", "content": "Be brief."}, *user([{"type": "text", "text": "Hello"}])]
    results = [
        batch("Hello", *flags, "--system", "Be brief."),
        batch([{"messages": messages}], *flags),
        batch([{"turns": messages, "messages": user("No")}], *flags, "--column", "turns"),
        batch([{"url": "/v1/chat/completions", "body": {"messages": messages}}], *flags),
    ]
    for record in (json.loads(result.stdout) for result in results):
        assert (record["text"], record["prompt_tokens"]) == (expected["text"], len(expected["prompt_tokens"]))


def test_an_openai_line_has_its_own_settings_and_the_whole_response(batch):
    schema = {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}
    bodies = [
        {
            "model": "gpt-4o",
            "messages": user("Hi"),
            "n": 3,
            "temperature": 1,
            "max_tokens": 9,
            "stream": True,
        },
        {
            "messages": user("Hi"),
            "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
        },
        {"prompt": "She", "ignore_eos": True},
        {"prompt": "She", "mirostat": 2},
    ]
    lines = [
        {
            "custom_id": str(i),
            "method": "POST",
            "url": f"/v1/{'chat/' * ('messages' in body)}completions",
            "body": body,
        }
        for i, body in enumerate(bodies)
    ]
    lines += [{"url": "/v1/images/generations", "body": {}, "response": "mine"}, {"body": {}}]
    result = batch(lines, *CHAT, "-n", 20, "--seed", 3, "--sequences", 2, status=1)
    several, shaped, plain, refused, other, nowhere = records = records_of(result.stdout)
    assert all(line.items() <= record.items() for line, record in zip(lines[:4], records, strict=False))
    assert (several["error"], several["response"]["status_code"], several["completion_tokens"]) == (
        None,
        200,
        27,
    )
    texts = [choice["message"]["content"] for choice in several["response"]["body"]["choices"]]
    assert (len(set(texts)), texts[0]) == (3, several["text"])
    jsonschema.validate(json.loads(shaped["text"]), schema)
    assert plain["completion_tokens"] == 20
    assert (refused["error"], refused["response"]) == ("mirostat is not supported; leave it out", None)
    assert (other["input_response"], other["response"]) == ("mine", None)
    assert all("url" in record["error"] for record in (other, nowhere))
    assert "changes nothing" not in result.stderr


def test_tool_calls_and_reasoning(batch, tmp_path):
    scripted = ScriptedModel(tmp_path, REPLIES)
    records = [{"messages": scripted.ask("calls"), "tools": TOOLS, "tool_calls": "mine"}]
    records.append({"messages": scripted.ask("thought and text")})
    flags = ("--chat-template", scripted.template("tagged"), "--split-reasoning", "-n", 300)
    called, thought = records_of(batch(records, *flags, model=tmp_path).stdout)
    functions = [call["function"] for call in called["tool_calls"]]
    assert [(each["name"], json.loads(each["arguments"])) for each in functions] == CALLS
    assert (called["text"], called["finish_reason"], called["input_tool_calls"]) == ("", "tool_calls", "mine")
    assert (thought["reasoning_content"], "think>" in thought["text"]) == (THOUGHT, False)


def test_nothing_of_the_users_is_lost(batch, tmp_path):
    own = '{"id": 12345678901234567890123, "x": 1.10, "prompt": "She", "response": "kept", "temperature": 30'
    result = batch(own + ', "text": "a", "input_text": "b", "error": null}', "--format", "jsonl", "-n", 3)
    assert result.stdout.startswith(
        own + ', "input_input_text": "a", "input_text": "b", "input_error": null, "text"'
    )
    assert json.loads(result.stdout)["text"] == json.loads(batch("She", "-n", 3).stdout)["text"]
    for notice in (
        '"text" is the name of a result',
        '"error" is the name',
        '"temperature" only passes through',
    ):
        assert result.stderr.count(notice) == 1
    (tmp_path / "a.csv").write_text("text,question,system\nmine,She,x\n")
    result = batch("", "-f", tmp_path / "a.csv", "--column", "question", "-n", 3)
    assert json.loads(result.stdout)["input_text"] == "mine"
    assert '"text" is the name of a result' in result.stderr
    assert '"system" only passes through' in result.stderr
    assert '"text", "question", "system"' in batch("", "-f", tmp_path / "a.csv", status=1).stderr


def test_a_bad_line_is_recorded_and_the_rest_go_on(batch):
    bad = {
        b"prompt": "not a JSON object",
        b'{"prompt": "a"': "not valid JSON",
        b'{"prompt": "\xff"}': "not valid UTF-8",
        b'{"prompt": ["a", "b"]}': "must be a string",
        b'{"prompt": "\\ud800"}': "surrogate",
        b'{"question": "a"}': 'no field "prompt"',
        b'{"messages": [{"role": "user", "content": "a"}]}': "template",
        b'{"messages": "a"}': "must be a list",
        json.dumps({"prompt": "a " * 600}).encode(): "too long",
    }
    good = b'{"prompt": "She"}\n'
    result = batch(b"".join(line + b"\n" + good for line in bad), "--format", "jsonl", "-n", 2, status=1)
    records = records_of(result.stdout)
    assert [record["completion_tokens"] for record in records[1::2]] == [2] * len(bad)
    for i, (record, words) in enumerate(zip(records[::2], bad.values(), strict=True)):
        assert words in record["error"]
        assert (record["line"], "text" in record) == (2 * i + 1, False)
    assert "9 records of standard input could not be answered, starting with line 1" in result.stderr
    assert batch([{"line": "mine"}], status=1).stdout.count('"line"') == 1


def test_the_end_of_the_context_is_noticed(batch):
    result = batch("She said", "--context", 10, "--ignore-eos")
    assert json.loads(result.stdout)["finish_reason"] == "length"
    assert "1 record ended early, at the context's 10 tokens" in result.stderr


def test_prompts_that_look_like_mistakes_are_noticed(batch):
    result = batch([{"prompt": ""}, {"prompt": "She "}, {"prompt": "He "}], "-n", 1)
    assert [result.stderr.count(words) for words in ("is empty", "ends with a space")] == [1, 1]


def test_flags_for_the_other_kind_of_record_are_noticed(batch):
    flags = (*CHAT, "--thinking", "off", "--split-reasoning", "--add-bos", "on", "-n", 1)
    continued, chatted = (batch("She\nHe\n", *flags, *more).stderr for more in ((), ("--chat",)))
    idle = re.compile(r"--(\S+) changes nothing")
    assert idle.findall(continued) == ["chat-template", "thinking", "split-reasoning"]
    assert idle.findall(chatted) == ["add-bos"]


def test_an_output_with_a_tables_name_is_noticed(batch, tmp_path):
    for name, is_table in (("a.csv", True), ("a.jsonl", False)):
        assert ("gets JSON Lines" in batch("She", "-n", 1, "-o", tmp_path / name).stderr) == is_table


def test_records_draw_independently_from_one_seed(batch, cli, tiny):
    flags = ("--temperature", 1, "-n", 12, "--ignore-eos")
    runs = [
        [each["text"] for each in records_of(batch("She\n" * 20, *flags, "--seed", seed).stdout)]
        for seed in (0, 1, 2, 1)
    ]
    assert len({text for run in runs for text in run}) == 60
    assert runs[1] == runs[3]
    assert runs[1][0] == cli.json("run", tiny, "--device", "cpu", *flags, "--seed", 1, "-p", "She")["text"]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (("--resume",), 2, "--resume needs the --output"),
        (("-o", "/dev/null", "--resume"), 2, "regular file"),
        (("--regex", "a", "--choice", "b"), 2, "choice"),
        (("--chat",), 1, "template"),
    ],
)
def test_flags_that_no_record_can_run_with(batch, flags, status, words):
    result = batch("She", *flags, status=status)
    assert (result.stdout, words in result.stderr) == ("", True)


def test_it_answers_when_its_input_pauses(cli, tiny):
    with cli.start("batch", tiny, "-n", 2) as process:
        for prompt in PROMPTS:
            process.stdin.write(f"{prompt}\n".encode())
            process.stdin.flush()
            assert json.loads(read_until(process.stdout.fileno(), b"\n"))["prompt"] == prompt
        process.communicate()
    assert process.returncode == 0


class Job:
    """An input of 40 records, one of them bad, and the output of a whole run."""

    def __init__(self, batch, folder):
        self.batch, self.input, self.output = batch, folder / "in.jsonl", folder / "out.jsonl"
        self.records = [{"id": i, "prompt": " ".join(WORDS[i : i + 1 + i * 7 % 23])} for i in range(40)]
        self.records[2] = {"id": 2}
        self.input.write_text(lines_of(self.records))
        self.run()
        self.whole = self.output.read_bytes()

    def run(self, *flags, status=1, **options):
        """Returns the messages."""
        return self.batch(
            "", "-f", self.input, "-o", self.output, *SAMPLED, *flags, status=status, **options
        ).stderr

    def keep(self, lines, more=0):
        """Cuts the output after so many lines and bytes."""
        kept = self.whole[: sum(map(len, self.whole.splitlines(keepends=True)[:lines])) + more]
        self.output.write_bytes(kept)
        return kept

    def refusal(self, *flags, **options):
        kept = self.keep(20, 5)
        message = self.run("--resume", *flags, **options)
        assert self.output.read_bytes() == kept
        return message[message.index("error: cannot resume") :]


@pytest.fixture
def job(batch, tmp_path):
    return Job(batch, tmp_path)


def test_a_resumed_output_is_the_uninterrupted_one(job):
    assert len(records_of(job.whole.decode())) == 40
    for lines, more in [
        (0, 0),
        (0, 9),
        (1, 0),
        (3, 1),
        (15, 40),
        (16, 0),
        (16, -1),
        (21, 3),
        (39, 0),
        (40, -1),
    ]:
        job.keep(lines, more)
        assert "round differently" not in job.run("--resume")
        assert job.output.read_bytes() == job.whole
    messages = job.run("--resume")
    assert "was complete already" in messages
    assert "1 record of an earlier run could not be answered" in messages
    assert job.output.read_bytes() == job.whole


@pytest.mark.parametrize(("count", "sequences", "tokens"), [(150, 32, 12)])
def test_a_gpu_repeats_the_unfinished_block(cli, tiny, cuda, tmp_path, count, sequences, tokens):
    block, output = 2 * count // 3, tmp_path / "out"
    flags = (
        tiny,
        "--device",
        cuda,
        *SAMPLED,
        "--sequences",
        sequences,
        "--block",
        block,
        "-o",
        output,
        "--resume",
    )
    flags += ("-n", tokens)
    prompts = "\n".join(" ".join(WORDS[i : i + 1 + i % tokens]) for i in range(count))
    cli("batch", *flags, stdin=prompts)
    whole = output.read_bytes()
    assert whole.count(b"\n") == count
    output.write_bytes(b"".join(whole.splitlines(keepends=True)[: block + 1]) + b'{"pro')
    assert "the last 1 run again" in cli("batch", *flags, stdin=prompts).stderr
    assert output.read_bytes() == whole


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_goes_on(cli, tiny, job, number):
    job.output.unlink()
    flags = ("--device", "cpu", "--threads", 1, "--format", "jsonl", "-o", job.output, "--resume", *SAMPLED)
    with cli.start("batch", tiny, *flags) as process:
        process.stdin.write(lines_of(job.records[:20]).encode())  # a block, and then it waits for more
        process.stdin.flush()
        while process.poll() is None and not (job.output.exists() and job.output.stat().st_size):
            time.sleep(0.001)
        assert "another process is writing" in cli.error("batch", tiny, *flags)
        process.send_signal(number)
        assert process.wait() == -number
    cli("batch", tiny, *flags, stdin=lines_of(job.records), status=1)
    assert job.output.read_bytes() == job.whole


def test_resume_refuses_other_settings(job):
    for flags, words in [
        (("--seed", 8), "--seed was 7 and is now 8"),
        (("--top-k", 5), "--top-k was unset and is now 5"),
        (("--temperature", 0), "--temperature was 1 and is now unset"),
        (("--stop", "."), '--stop was "," and is now ",", "."'),
        (("--dtype", "f32"), "--dtype was f16 and is now f32"),
        (("--quantize", "int8"), "--quantize"),
        (("--context", 100), "--context"),
        (("--logit-bias", "5:1"), "--logit-bias"),
        ((*CHAT, "--system", "Hi"), "--system"),
    ]:
        assert words in job.refusal(*flags)
    job.run("--resume", "--temperature", "1.0", "--top-k", 0, "--dtype", "f16", "--format", "jsonl")
    assert job.output.read_bytes() == job.whole
    job.keep(20)
    assert "--sequences was 4 and is now 2" in job.run("--resume", "--sequences", 2)
    assert len(records_of(job.output.read_text())) == 40


def test_resume_knows_a_model_by_its_content(job, tiny, tmp_path):
    model = Path(shutil.copytree(tiny, tmp_path / "moved"))
    (model / "notes.txt").write_text("no part of the model")
    job.keep(20)
    job.run("--resume", model=model)
    assert job.output.read_bytes() == job.whole
    weights = bytearray((model / "model.safetensors").read_bytes())
    weights[-1000] ^= 1
    (model / "model.safetensors").write_bytes(weights)
    assert "the model has other files" in job.refusal(model=model)


def test_resume_refuses_other_input(job):
    first, rest = job.records[:2], job.records[3:]
    for records, words in [
        ([*first, {"id": 2, "prompt": "mended"}, *rest], "line 3 of"),
        ([*first, {}, *rest], "line 3 of"),
        (job.records[1:], "line 1 of"),
        ([*job.records[:19], {**job.records[19], "prompt": "Other"}, *job.records[20:]], "line 20 of"),
        (job.records[:16], "more lines than the 16 records"),
        (job.records[:18], "more lines than the 18 records"),
    ]:
        job.input.write_text(lines_of(records))
        assert words in job.refusal()
    job.input.write_text(lines_of([*job.records, {"prompt": "One more"}]))
    assert "has changed since the first run" in job.run("--resume")
    assert [record.get("id") for record in records_of(job.output.read_text())] == [*range(40), None]


def test_no_file_is_overwritten(job):
    settings = Path(f"{job.output}.settings")
    assert "exists already" in job.run()
    assert "name the same file" in job.run("-o", job.input, "--resume", status=2)
    settings.write_text('{"mini_infer_batch": 2}')
    assert "later version" in job.refusal()
    settings.write_text("my notes")
    assert "missing or damaged" in job.refusal()
    job.output.unlink()
    assert "is in the way" in job.run()
    assert settings.read_text() == "my notes"
    assert "No space left" in job.run("-o", "/dev/full")


def test_a_first_versions_settings_are_read(batch, tmp_path):
    shutil.copy(ROOT / "tests/compat/frozen/batch-1.settings", tmp_path / "out.settings")
    (tmp_path / "out").write_text('{"prompt": "She", "text": "old"}\n')
    batch("She\nHe", "-o", tmp_path / "out", "--resume", "-n", 2, "--stop", "x", "--temperature", 0.5)
    assert [record["text"] == "old" for record in records_of((tmp_path / "out").read_text())] == [True, False]


def test_progress_shows_on_a_terminal(cli, tiny, tmp_path):
    (tmp_path / "in").write_text("She\n" * 5)
    status, shown = on_terminal(cli, "batch", tiny, "-f", tmp_path / "in", "-n", 3, streams=["stderr"])
    assert status == 0
    assert re.search(r"%  \d records, [\d,.]+ tokens/s", shown)
    assert "answered 5 records" in shown
