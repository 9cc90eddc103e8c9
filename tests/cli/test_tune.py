"""`mini-infer tune`, on the host emulator in a build that has it, and otherwise on a GPU."""

import copy

import pytest

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
SMALLEST = "tests/fixtures/checkpoints/base"
ONE_STEP = ("--batch", 1, "--prompt-tokens", 0)
PLAINLY = ("--graphs", "off")  # the emulator has none


def with_cache(cli, folder):
    program = copy.copy(cli)
    program.env = {**cli.env, "MINF_CACHE": str(folder)}
    return program


@pytest.fixture
def host(cli, tmp_path):
    return with_cache(cli, tmp_path)


@pytest.fixture
def gpu(request, host):
    emulated = host.path.with_name("mini-infer-emulated")
    if emulated.is_file():
        host.path = emulated
    else:
        request.getfixturevalue("cuda")
    return host


def test_without_a_gpu_it_says_so_and_writes_nothing(host, tiny, tmp_path):
    assert "tune needs a GPU" in host.error("tune", tiny, env=NO_GPU)
    assert "tune needs a GPU" in host.error("tune", tiny, "--device", "cpu", status=2)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--op", "gemm"), "--op"),
        (("--shape", "rows:threads=64"), "needs one --op"),
        (("--op", "up", "--shape", "rows:warps=2"), "fields are rows, columns"),
        (("--op", "up", "--shape", "fast"), "starts with rows, decode"),
        (("--batch", "1,5000"), "from 1 to 4096"),
        (("--batch", "-1"), "--batch"),
        (("--winners", "--json"), "cannot go with --json"),
        (("--specialised", "257"), "at most 256"),
        (("--quantize", "none,int8"), "one value for --quantize"),
    ],
)
def test_wrong_usage_needs_no_gpu_to_be_told(host, tiny, flags, message):
    assert message in host.error("tune", tiny, *flags, status=2, env=NO_GPU)


def test_the_cache_is_counted_and_cleared_without_a_gpu(host, tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/0123456789abcdef.kernel").write_text("12345")
    (tmp_path / "tuning-1.tsv").write_text("kept")
    cache = host.json("tune", "--show-cache", env=NO_GPU)["cache"]
    assert (cache["kernels"], cache["bytes"], cache["folder"]) == (1, 5, str(tmp_path / "kernels"))
    assert "Deleted 1 compiled kernel," in host("tune", "--clear-cache", env=NO_GPU).stdout
    assert host.json("tune", "--show-cache")["cache"]["kernels"] == 0
    assert (tmp_path / "tuning-1.tsv").read_text() == "kept"


def test_a_sweep_is_reported_saved_and_found_again(gpu, tmp_path):
    def tuning(*flags):
        return gpu.json("inspect", SMALLEST, *PLAINLY, *flags)["engine"]["tuning"]

    assert tuning().startswith("none")
    flags = ("--batch", 1, "--prompt-tokens", 2, "--op", "embed", "--html", tmp_path / "page.html")
    result = gpu.json("tune", SMALLEST, *PLAINLY, *flags)
    assert "prompt of 2 tokens" in (tmp_path / "page.html").read_text("utf-8")
    assert [(step["phase"], step["rows"]) for step in result["steps"]] == [("decode", 1), ("prompt", 2)]
    for step in result["steps"]:
        (sweep,) = step["ops"]
        assert sorted(one["threads"] for one in sweep["candidates"]) == [32, 64, 128, 256, 512, 1024]
        assert {one["result"] for one in sweep["candidates"]} == {"right"}
        times = [one["step_us"] for one in sweep["candidates"]]
        assert (times[sweep["best"]], times[sweep["worst"]]) == (min(times), max(times))
        assert step["tuned"] == (sweep["kept"] != sweep["default"]) == (step["tuned_us"] < step["default_us"])
    assert result["file"] == str(tmp_path / "tuning-1.tsv")
    assert "2 of 2 tuned steps" in tuning()
    assert tuning("--tuning", "off") == "off"
    assert tuning("--quantize", "int8").startswith("none")


def test_a_named_shape_is_tried_and_nothing_need_be_saved(gpu, tmp_path):
    flags = ("--op", "up", "--shape", "gemv:threads=32", "--tuning", "off", "--all")
    result = gpu("tune", SMALLEST, *PLAINLY, *ONE_STEP, *flags, env={"MINF_NVRTC": "off"})
    for words in ("default", "best", "gemv:threads=128", "gemv:threads=32", "Nothing was saved"):
        assert words in result.stdout
    assert "only the built-in kernels are tried" in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("cuda")
def test_winners_print_as_rows_of_the_built_in_table(host):
    flags = ("--specialised", 8, "--tuning", "off", "--winners")
    text = host("tune", "random:smollm2-135m", "--dtype", "f16", *ONE_STEP, *flags).stdout
    forms = (
        "{960, 576, EPILOGUE_ROTATE, NormKind::RMS, 3, 64, false}},",
        "{576, 576, EPILOGUE_ADD, NormKind::NONE, 0, 0, false}},",
        "{3072, 576, EPILOGUE_GATE, NormKind::RMS, 0, 0, false}},",
        "{576, 1536, EPILOGUE_ADD, NormKind::NONE, 0, 0, false}},",
        "{49152, 576, EPILOGUE_STORE, NormKind::RMS, 0, 0, false}},",
    )
    # Which GEMMs have a winner depends on the clock.
    rows = [line.strip() for line in text.splitlines() if "EPILOGUE_" in line]
    kept = [line for line in text.splitlines() if line.endswith("kept") and "default" not in line]
    assert len(rows) == sum("skinny:" in line or "specialised:" in line for line in kept), text
    assert all(row.startswith(("{F16,", "{ANY_TYPES,")) and row.endswith(forms) for row in rows), text
    if not rows:
        pytest.skip("no GEMM beat its default, so no row's form was checked")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((*ONE_STEP, "--op", "embed", "--shape", "rows:threads=2048"), "from 32 to 1,024"),
        ((*ONE_STEP, "--op", "matmul"), "no launch shape to choose"),
        (("--prompt-tokens", 25), "from 2 to 24"),
        (("--cached-tokens", 25), "only 24 positions"),
        (("--batch", 0, "--prompt-tokens", 0), "nothing to tune"),
    ],
)
def test_what_cannot_run_is_refused(gpu, flags, message):
    assert message in gpu.error("tune", SMALLEST, *PLAINLY, *flags, status=2)


def test_another_file_is_not_overwritten(gpu, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    assert "no tuning file" in gpu.error("tune", SMALLEST, *PLAINLY, *ONE_STEP, "--tuning", notes)
    assert "no tuning file" in gpu.error("inspect", SMALLEST, *PLAINLY, "--tuning", notes)
    assert notes.read_text() == "mine"


@pytest.mark.usefixtures("cuda")
def test_specialised_winners_outlive_a_damaged_cache_and_need_not_be_there(host, tmp_path):
    model = ("random:smollm2-135m", "--dtype", "f16")  # for which no fixed kernels are built in
    result = host.json("tune", *model, *ONE_STEP, "--specialised", 4)
    assert result["cache"]["compiled"] == 20
    sweeps = result["steps"][0]["ops"]
    assert {one["result"] for sweep in sweeps for one in sweep["candidates"]} == {"right"}
    kept = sum(sweep["candidates"][sweep["kept"]]["kernel"] == "specialised" for sweep in sweeps)

    def tuning(**env):
        return host.json("inspect", *model, env=env)["engine"]["tuning"]

    assert f"{kept} specialised ({kept} cache hits, 0 compiled" in tuning(MINF_NVRTC="off")
    for file in (tmp_path / "kernels").iterdir():
        file.write_bytes(file.read_bytes()[:-1])
    assert " 0 specialised" in tuning(MINF_NVRTC="off")
    assert f"{kept} specialised (0 cache hits, {kept} compiled" in tuning()
    assert f"{kept} specialised ({kept} cache hits, 0 compiled" in tuning()
