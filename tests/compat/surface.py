"""Lists what users rely on, as facts of one line each. frozen/AREA.txt holds those of the releases so far.

    PYTHONPATH=tests .venv/bin/python tests/compat/surface.py

adds the facts of the build in $MINF_BUILD to those lists. It never removes one.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import built
from built import PROGRAM, ROOT, TINY, run

sys.path.append(str(ROOT / "tests/server"))
from server_process import TEMPLATE, Server

HERE = Path(__file__).parent
FROZEN = HERE / "frozen"
WORDS = r"[\w:.-]+(, [\w:.-]+)+"  # a list of choices, not prose


def frozen(area):
    path = FROZEN / f"{area}.txt"
    return set(path.read_text().splitlines()) if path.exists() else set()


def declarations(header):
    """Functions and callbacks without their parameters' names, types, and the values of enumerations."""
    code = " ".join(re.sub(r"//.*|^#.*", "", header, flags=re.MULTILINE).split())
    for kind, head, parameters in re.findall(r"(MINF_API|typedef) ([^;({]*)\(([^;]*)\);", code):
        types = [re.sub(r"(?<=[ *])\w+$", "", each.strip()).strip() for each in parameters.split(",")]
        yield f"{'function' if kind == 'MINF_API' else 'callback'} {head}({', '.join(types)})"
    yield from (f"type {name}" for name in re.findall(r"typedef (?:struct \w+|enum {.*?}) (\w+);", code))
    yield from (f"value {pair}" for pair in re.findall(r"MINF_\w+ = \d+", code))


def probe(words, kind):
    lines = run(built.BUILD / "bin/compat_probe", TINY, *words).splitlines()
    return [line.split("\t")[1:] for line in lines if line.startswith(kind)]


def c():
    header = built.HEADER.read_text()
    yield from declarations(header)
    symbols = run("nm", "--dynamic", "--defined-only", built.LIBRARY)
    yield from (f"symbol {name}@{version}" for name, version in re.findall(r" T (\w+)@+(\S+)", symbols))
    yield "soname " + re.search(r"SONAME +(\S+)", run("objdump", "-p", built.LIBRARY))[1]
    keys = re.findall(r'"(\w+)"', header) + [
        fact.split()[2] for fact in frozen("c") if fact.startswith("key ")
    ]
    yield from (f"key {getter} {key}" for getter, key in probe(keys, "key"))


def options():
    """The library is asked about frozen values too, so a range may grow but not shrink."""
    tried = [fact.replace(" accepts ", "=") for fact in frozen("options") if " accepts " in fact]
    for name, scope, kind, default, values in probe([], "option"):
        yield f"{name}: {kind}, scope {scope}, by default '{default}'"
        if re.fullmatch(rf"{WORDS}|\S+ to \S+", values):
            tried += [f"{name}={value}" for value in re.split(", | to ", values)]
    yield from (f"{name} accepts {value}" for name, value in probe(tried, "accepted"))


def flags():
    command = None
    for line in run(PROGRAM, "help", "options").splitlines():
        command = line[4:] if line.startswith("### ") else command
        if not (row := re.fullmatch(r"\| `(?:(-\w), )?(\S+)( \S+)?` \|(.*)\|", line)):
            continue
        short, name, valued, cells = row.groups()
        values, default, *_, last = (cell.strip() for cell in cells.split("|"))
        for each in [command] if command else re.findall(r"[\w-]+", last) if "none:" not in last else []:
            yield from (
                f"{each} {spelling}{' VALUE' if valued else ''}" for spelling in [name, short] if spelling
            )
        if command and re.fullmatch(WORDS, values):
            yield from (f"{command} {name} accepts {value}" for value in values.split(", "))
        if command and re.fullmatch(r"\S+", default):
            yield f"{command} {name} is by default {default}"


def fields(name, value):
    """The path and type of everything in a JSON value. A null may stand for any type, so it is no fact."""
    if isinstance(value, dict) and not name.endswith("logprobs.top_logprobs[]"):  # whose keys are tokens
        for key, item in value.items():
            yield from fields(f"{name}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from fields(f"{name}[]", item)
    elif value is not None and ".devices." not in name:  # whose fields depend on the machine
        kinds = {bool: "boolean", int: "number", float: "number", str: "string", dict: "object"}
        yield f"{name}: {kinds[type(value)]}"


def outputs():
    cpu, text = ["--device", "cpu", "--threads", 1], ROOT / "tests/models/passage.txt"
    short = ["--prompt-tokens", 8, "-n", 4, "--repeats", 1]
    commands = [
        ["run", TINY, *cpu, "-p", "It is", "-n", 3, "--top-logprobs", 1, "--profile"],
        ["bench", TINY, *cpu, *short, "--quality", text, "--quality-tokens", 16, "--profile"],
        ["perplexity", TINY, *cpu, "-f", text],
        ["tokenize", TINY, "-p", "It is", "--per-token"],
        ["inspect", TINY, *cpu],
        ["embed", TINY, *cpu, "-p", "It is"],
        ["ops", *cpu, "--repeats", 1],
        ["tune", "--show-cache"],
        ["predict", 1024, 2304, 768, "--calibration", FROZEN / "calibration-1.json"],
        ["chat", TINY, *cpu, "-p", "Hello", "-n", 3, "--chat-template", TEMPLATE],
    ]
    with tempfile.TemporaryDirectory() as cache:
        for words in commands:
            printed = run(PROGRAM, *words, "--json", env={"XDG_CACHE_HOME": cache})
            yield from fields(f"{words[0]} ", json.loads(printed))
    detail = ["--format", "jsonl", "--per-token", "--per-word", "--top-logprobs", 1]
    lines = '{"context": "It is", "continuation": " a truth"}\nnot JSON'
    lines += '\n{"context": "She s", "continuation": "ome came"}'
    for line in run(PROGRAM, "score", TINY, *cpu, *detail, input=lines, status=1).splitlines():
        yield from fields("score ", json.loads(line))
    lines = '{"prompt": "It is"}\nnot JSON\n{"url": "/v1/completions", "body": {"prompt": "It is"}}'
    detail = ["--format", "jsonl", "-n", 2, "--top-logprobs", 1]
    for line in run(PROGRAM, "batch", TINY, *cpu, *detail, input=lines, status=1).splitlines():
        yield from fields("batch ", json.loads(line))


def routes():
    completion = {"prompt": "It is", "max_tokens": 2, "temperature": 0, "logprobs": 1, "echo": True}
    chat = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2, "temperature": 0}
    chat |= {"logprobs": True, "top_logprobs": 1}
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    calling = {"tools": [{"name": "f"}], "tool_choice": {"name": "f"}, "temperature": 0, "max_tokens": 60}
    thinking = {"messages": [{"role": "assistant", "content": "<think>"}], "continue_final_message": True}
    thinking |= {"reasoning_format": "deepseek"}
    asked = {"input": "Hello", "max_output_tokens": 2, "temperature": 0}
    with Server(TINY, "--device", "cpu", "--threads", 1, "--chat-template", TEMPLATE) as server:
        model = "/v1/models/" + server.data("/v1/models")["data"][0]["id"]
        for path, body in [
            *((path, None) for path in ["/", "/v1/models", model, "/health", "/tokenizer_info", "/metrics"]),
            *(("/v1/completions", completion | more) for more in [{}, streamed, {"top_p": 2}]),
            *(
                ("/v1/chat/completions", chat | more)
                for more in [{}, streamed, calling, calling | streamed, thinking]
            ),
            *(
                ("/v1/responses", asked | more)
                for more in [{}, streamed, calling | {"max_output_tokens": 60}]
            ),
            *(
                ("/v1/embeddings", {"input": "It is", "encoding_format": form})
                for form in ["float", "base64"]
            ),
            ("/tokenize", {"prompt": "It is", "add_special_tokens": False}),
            ("/detokenize", {"tokens": [5]}),
        ]:
            response = server.ask(path, body)
            name = f"{'POST' if body else 'GET'} {path.replace(model, '/v1/models/ID')} {response.status}"
            yield f"{name} {response.getheader('Content-Type')}"
            yield from fields(f"{name} ", response.data)
        yield from (f"metric {pair}" for pair in re.findall("# TYPE (.*)", server.ask("/metrics").text))


def python():
    return run(sys.executable, HERE / "python_names.py", env=built.python_environment()).splitlines()


AREAS = {area.__name__: area for area in [c, options, flags, outputs, routes, python]}

if __name__ == "__main__":
    for area, facts in AREAS.items():
        old = frozen(area)
        new = set(facts())
        (FROZEN / f"{area}.txt").write_text("".join(f"{fact}\n" for fact in sorted(old | new)))
        print(
            f"{area}: {len(new - old)} added", *(f"  broken: {fact}" for fact in sorted(old - new)), sep="\n"
        )
