"""Commands, flags, help and exit statuses."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
COMMANDS = [
    "run",
    "chat",
    "batch",
    "serve",
    "bench",
    "perplexity",
    "score",
    "embed",
    "tokenize",
    "inspect",
    "ops",
    "tune",
    "predict",
]


def test_version_is_the_projects(cli):
    version = re.search(r"project\(mini-infer VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert cli("--version").stdout == f"mini-infer {version}\n"


def test_help_lists_every_command(cli):
    assert re.findall(r"^  (\w+)  ", cli("--help").stdout, re.MULTILINE) == COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_command_help(cli, command):
    text = cli(command, "--help").stdout
    assert text == cli("help", command).stdout
    assert text.startswith(f"Usage: mini-infer {command} [")
    assert ("MODEL is a folder" in text) == text.startswith(f"Usage: mini-infer {command} [MODEL]")
    flags = re.findall(r"^  (?:-\w, )?--([\w-]+)", text, re.MULTILINE)
    assert ("json" in flags) == (command != "serve")
    assert ("offline" in flags) == (command != "predict")
    assert ("html" in flags) == (command in ("bench", "ops", "tune", "predict"))
    assert len(flags) == len(set(flags))
    assert max(map(len, text.splitlines())) <= 100


def test_options_page_is_current(cli):
    page = (ROOT / "docs/options.md").read_text()
    assert page == cli("help", "options").stdout, "run: mini-infer help options > docs/options.md"


@pytest.mark.parametrize("page", ["command-line.md", "chat.md", "batch.md"])
def test_manual_names_only_flags_that_exist(cli, page):
    known = {"--help", "--version", *re.findall(r"--[\w-]+", cli("help", "options").stdout)}
    assert set(re.findall(r"--[a-z][\w-]*", (ROOT / "docs" / page).read_text())) <= known


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "usage"),
        ("rnu", "did you mean 'run'?"),
        ("tokenise", "did you mean 'tokenize'?"),
        ("benchmark", "did you mean 'bench'?"),
        ("frobnicate", "--help lists them"),
        ("--device cpu run", "a command must come before --device"),
        ("run --temprature 1", "did you mean --temperature?"),
        ("run --temp 1", "did you mean --temperature?"),
        ("run --top_k=1", "did you mean --top-k?"),
        ("run --max-new-tokens 1", "did you mean --max-tokens?"),
        ("run -seed 1", "did you mean --seed?"),
        ("run -=foo -p hi", "unknown flag -;"),
        ("run --=foo -p hi", "unknown flag --;"),
        ("generate", "did you mean 'run'?"),
        ("run --unfused", "did you mean --kernels unfused?"),
        ("run --int8", "did you mean --quantize int8?"),
        ("run --fp16", "did you mean --dtype f16?"),
        ("run --cpu", "did you mean --device cpu?"),
        ("run --no-graphs", "did you mean --graphs=off?"),
        ("run -ngl 99", "did you mean --device cuda?"),
        ("run --n_predict 9", "did you mean --max-tokens?"),
        ("serve --max-model-len 99", "did you mean --context?"),
        ("run --ctx-size=99", "did you mean --context?"),
        ("bench --batch-size 9", "did you mean --batch?"),
        ("serve --batch-size 9", "did you mean --sequences?"),
        ("tokenize --ctx-size 9", "tokenize --help lists them"),
        ("score -o a.csv", "> FILE"),
        ("run --dtype float16", "did you mean --dtype f16?"),
        ("bench --dtype f32,BF16", "did you mean --dtype bf16?"),
        ("run --dtype int8", "did you mean --quantize int8?"),
        ("run --dtype int4", "did you mean --quantize int4?"),
        ("run --quantize Q4_K_M", "did you mean --quantize int4?"),
        ("run --quantize Q8_0", "did you mean --quantize int8?"),
        ("serve --quantize AWQ", "loads without a flag"),
        ("serve --reasoning-parser qwen3", "did you mean --split-reasoning?"),
        ("serve --batch-invariant", "did you mean --deterministic?"),
        ("chat --schema a.json", "did you mean --json-schema?"),
        ("run --graphs false", "did you mean --graphs off?"),
        ("run --zzz", "run --help lists them"),
        ("run --model x", "mini-infer run MODEL"),
        ("run --stride 4", "a flag of perplexity"),
        ("run -n", "-n needs a value"),
        ("run -n -1", "max-tokens"),
        ("run -n 1.5", "max-tokens"),
        ("run -n 99999999999999999999", "max-tokens"),
        ("run --temperature nan", "temperature"),
        ("run --top-p 0,9", "top-p"),
        ("run --dtype f64", "f32, f16, bf16"),
        ("run --device gpu", "cuda"),
        ("run --graphs maybe", "graphs"),
        ("run --stop=", "non-empty"),
        ("run --json=yes", "--json"),
        ("run --logprobs -p a", "--json"),
        ("run -p a -f b", "not both"),
        ("run a b", "unexpected argument 'b'"),
        ("predict 1 2 3 4", "unexpected argument '4'; usage: mini-infer predict [M N K]"),
        ("chat -n 0", "--max-tokens"),
        ("chat --seed x", "seed"),
        ("run --trace -", "--trace needs a file"),
        ("run -f a --trace a", "--trace and --file name the same file"),
        ("bench --html a --trace a", "name the same file"),
        ("bench --profile=on,off", "one value"),
        ("bench --batch 0", "--batch"),
        ("bench --batch 1,,2", "--batch"),
        ("bench --dtype f16,f8", "f8"),
        ("bench -n 0", "max-tokens"),
        ("bench --repeats 1,2", "one value"),
        ("perplexity --stride 0", "--stride"),
        ("perplexity --window 1", "--window"),
        ("score --add-bos gpt2", "If that is the model, write --add-bos=on"),
        ("score --format xlsx", "auto, text, jsonl, csv"),
        ("score --format text --column a", "no columns"),
        ("score --column=", "needs a name"),
        ("score --output-format csv --per-token", "it takes --per-word"),
        ("score --output-format csv --json", "does not go with"),
        ("score --top-logprobs 21", "0 to 20"),
    ],
)
def test_wrong_usage_is_caught_before_a_model_is_sought(cli, words, message):
    assert message in cli.error(*words.split(), status=2)


def test_spellings_of_a_flag(cli, tiny):
    expected = cli("run", tiny, "-p", "-n", "-n", 3).stdout
    assert cli("run", "--prompt=-n", "--max-tokens=9", "--max-tokens", 3, "--", tiny).stdout == expected


def test_messages_carry_no_control_characters(cli):
    message = cli.error("tokenize", "-f", b"a\x1b[2J\xff\nb")
    assert "a\\x1B[2J\\xFF\\nb" in message


def test_missing_model(cli, tmp_path):
    assert str(tmp_path / "absent") in cli.error("run", tmp_path / "absent", "-p", "a")
    assert "openai-community/gpt2" in cli.error("run", "-p", "a")


def test_cuda_never_falls_back(cli, tiny):
    assert "cuda" in cli.error("run", tiny, "-p", "a", "--device", "cuda:99").lower()


@pytest.mark.parametrize(
    ("flags", "notice"),
    [
        ("--top-k 5", "--top-k changes nothing"),
        ("--seed 5", "--seed changes nothing"),
        ("--revision v2", "revision v2 is ignored"),
        ("--gemm cublas", "gemm is ignored"),
        ("--top-k 5 --temperature 1 --revision main --gemm auto", None),
    ],
)
def test_a_flag_without_effect_gets_one_notice(cli, tiny, flags, notice):
    notices = cli("run", tiny, "-p", "a", "-n", 1, "--device", "cpu", "--json", *flags.split()).stderr
    assert [notice in line for line in notices.splitlines()] == ([True] if notice else [])


@pytest.mark.parametrize("state", ["on", "off"])
def test_a_switchs_state_is_not_taken_for_the_model(cli, tiny, state):
    assert cli.json("inspect", "--deterministic", state, tiny)["engine"]["deterministic"] == state
