"""tools/setup.sh, tools/demo.sh and tests/run.sh, in a copy, with fake tools alone on the PATH."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
COPIED = ["tools/setup.sh", "tools/demo.sh", "tests/run.sh", "tests/summarize.py", "tests/requirements.txt"]
PASSED = '<testcase name="good"/>'
GPU = "echo 'GPU 0: NVIDIA H100'"


class Machine:
    """A Debian machine with everything installed and no GPU, until a test changes it."""

    def __init__(self, folder):
        self.root = folder / "a clone"
        self.bin = folder / "bin"
        self.log = folder / "log"
        self.bin.mkdir()
        self.log.touch()
        for name in COPIED:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self.root / name)
        for name in ["bash", "env", "dirname", "cp", "rm", "mkdir"]:
            (self.bin / name).symlink_to(shutil.which(name))
        for name in ["cc", "c++", "make", "cmake", "pkg-config", "apt-get", "python3"]:
            self.fake(name)
        for name, answer in {"id": 0, "uname": "Linux", "nproc": 2}.items():
            self.fake(name, f"echo {answer}")
        self.fake(self.root / "build/bin/mini-infer")
        self.fake(self.root / ".venv/bin/python")

    def fake(self, name, body=""):
        path = self.bin / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'#!/bin/sh\necho "{path.name} $*" >> "{self.log}"\n{body}\n')
        path.chmod(0o755)

    def lacks_json_c(self):
        """Until apt-get installs it."""
        self.fake("pkg-config", f'[ "$2" != json-c ] || [ -e "{self.bin}/installed" ]')
        self.fake("apt-get", f'[ "$1" != install ] || : > "{self.bin}/installed"')

    def run(self, script, *arguments, status=0, **variables):
        env = {"PATH": str(self.bin)} | variables
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        result = subprocess.run(
            [self.root / script, *arguments], env=env, cwd=self.bin, text=True, check=False, **pipes
        )
        assert result.returncode == status, result.stdout
        return result.stdout

    def calls(self, start):
        return [line for line in self.log.read_text().splitlines() if line.startswith(start)]

    def runners_report(self, ctest, pytest_cases, status=0):
        """Each runner writes its report to its last argument. None stands for a runner that crashed."""

        def writer(cases):
            write = f"for last; do :; done; echo '<testsuite>{cases}</testsuite>' > \"$last\"; exit {status}"
            return "exit 3" if cases is None else write

        self.fake("ctest", writer(ctest))
        body = f'case $2 in pip) exit;; pytest) {writer(pytest_cases)};; esac; exec "{sys.executable}" "$@"'
        self.fake(self.root / ".venv/bin/python", body)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_a_ready_machine_installs_nothing_and_builds_without_cuda(machine):
    machine.fake("nvcc")
    machine.run("tools/setup.sh", "-DEXTRA=1")
    assert machine.calls("apt-get") == machine.calls("python") == []
    configure, build = machine.calls("cmake")
    assert configure.endswith("-DMINF_CUDA=OFF -DMINF_TESTS=OFF -DEXTRA=1")
    assert build == f"cmake --build {machine.root}/build --parallel 2"


def test_configuring_alone(machine):
    machine.run("tools/setup.sh", "--no-build", "--tests")
    [configure] = machine.calls("cmake")
    assert configure.endswith("-DMINF_TESTS=ON")


@pytest.mark.parametrize("user", [0, 1000])
def test_apt_installs_what_is_missing_and_says_so(machine, user):
    machine.lacks_json_c()
    machine.fake("id", f"echo {user}")
    machine.fake("sudo", '[ "$1" = -n ] || exec "$@"')
    assert "installing with apt-get: libjson-c-dev\n" in machine.run("tools/setup.sh")
    assert machine.calls("apt-get install") == [
        "apt-get install -qq -y --no-install-recommends libjson-c-dev"
    ]
    assert bool(machine.calls("sudo")) == bool(user)
    assert machine.calls("cmake --build")


@pytest.mark.parametrize(
    ("manager", "line"),
    [
        ("apt-get", "sudo apt-get install cmake libjson-c-dev"),
        ("dnf", "sudo dnf install cmake json-c-devel"),
        ("pacman", "sudo pacman -S --needed cmake json-c"),
        ("zypper", "sudo zypper install cmake libjson-c-devel"),
        ("other", "these Debian packages: cmake libjson-c-dev"),
    ],
)
def test_elsewhere_it_prints_the_line_to_run(machine, manager, line):
    machine.lacks_json_c()
    (machine.bin / "cmake").unlink()
    (machine.bin / "apt-get").rename(machine.bin / manager)
    machine.fake("id", "echo 1000")
    machine.fake("sudo", "exit 1")
    assert machine.run("tools/setup.sh", status=1).endswith(f" {line}\n")
    assert machine.calls("apt-get") == []


@pytest.mark.parametrize(
    ("body", "message"), [("exit 100", "  apt-get install libjson-c-dev"), ("", "not found")]
)
def test_an_install_that_does_not_help_stops_the_build(machine, body, message):
    machine.lacks_json_c()
    machine.fake("apt-get", body)
    assert message in machine.run("tools/setup.sh", status=1)
    assert machine.calls("cmake") == []


def test_other_systems_are_refused(machine):
    machine.fake("uname", "echo Darwin")
    assert "Linux only" in machine.run("tools/setup.sh", status=1)


@pytest.mark.parametrize(
    ("smi", "arguments", "variables", "cuda"),
    [
        (GPU, [], {}, "ON"),
        ("echo failed; exit 9", [], {}, "OFF"),
        ("exit 9", ["-DCMAKE_CUDA_ARCHITECTURES=80"], {}, "ON"),
        ("exit 9", [], {"CUDAARCHS": "80"}, "ON"),
    ],
)
def test_cuda_is_on_for_a_gpu_that_is_present_or_named(machine, smi, arguments, variables, cuda):
    machine.fake("nvidia-smi", smi)
    machine.run("tools/setup.sh", *arguments, **variables)
    assert f"-DMINF_CUDA={cuda}" in machine.calls("cmake")[0]


def test_python_packages_are_installed_again_only_when_the_list_changes(machine):
    for _ in range(2):
        machine.run("tools/setup.sh", "--tests")
    assert len(machine.calls("python -m pip install")) == 1
    (machine.root / "tests/requirements.txt").write_text("pytest\n")
    machine.run("tools/setup.sh", "--tests")
    assert len(machine.calls("python -m pip install")) == 2


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize("hub", [False, True])
def test_the_demo(machine, gpu, hub):
    body = f'case "$*" in *gpt2*) exit {int(not hub)};; *"--device cuda") exit {int(not gpu)};; esac'
    machine.fake(machine.root / "build/bin/mini-infer", body)
    assert ("runs the bundled models/tiny" in machine.run("tools/demo.sh")) != hub
    model = "openai-community/gpt2" if hub else machine.root / "models/tiny"
    assert machine.calls(f"mini-infer run {model} -p ")
    [bench] = machine.calls(f"mini-infer bench {model}")
    assert ("--repeats" in bench) != gpu


def test_the_demo_stops_at_a_failed_build(machine):
    machine.fake("cmake", '[ "$1" != --build ]')
    machine.run("tools/demo.sh", status=1)
    assert machine.calls("mini-infer") == []


def ctest_skip(name, message="SKIP_RETURN_CODE=77"):
    output = "<system-out>SKIPPED: the reason</system-out>"
    return f'<testcase name="{name}" status="notrun"><skipped message="{message}"/>{output}</testcase>'


def pytest_skip(reason, text=""):
    return f'<testcase name="other"><skipped message="{reason}">{text}</skipped></testcase>'


@pytest.mark.parametrize(
    ("ctest", "pytest_cases", "strict", "counts", "says"),
    [
        (PASSED * 2, PASSED, True, (3, 0, 0), ""),
        (ctest_skip("real"), PASSED, False, (1, 0, 1), "skipped (the reason):\n  real"),
        (ctest_skip("real"), pytest_skip("no hub"), True, (0, 2, 0), "may not be skipped: no hub"),
        (ctest_skip("ops_gpu"), pytest_skip("no CUDA device"), True, (0, 0, 2), "(no CUDA device)"),
        (ctest_skip("ops_gpu", "Unable to find executable"), PASSED, False, (1, 1, 0), "Unable to find"),
        (
            '<testcase name="a"><failure/></testcase>',
            '<testcase name="b"><error/></testcase>',
            False,
            (0, 2, 0),
            "a\n  b",
        ),
        (
            PASSED,
            pytest_skip("collection skipped", '("a.py", 1, "Skipped: needs torch")'),
            True,
            (1, 0, 1),
            "(needs torch):",
        ),
        (PASSED, None, False, (1, 1, 0), "reported no tests"),
    ],
)
def test_the_test_runners_summary(machine, ctest, pytest_cases, strict, counts, says):
    machine.runners_report(ctest, pytest_cases)
    (machine.root / "build/pytest.xml").write_text(f"<testsuite>{PASSED}</testsuite>")  # of an earlier run
    output = machine.run("tests/run.sh", *["--strict"] * strict, status=int(counts[1] > 0))
    assert output.splitlines()[-1] == "{} passed, {} failed, {} skipped".format(*counts)
    assert says in output


@pytest.mark.parametrize(
    ("flags", "counts"),
    [
        ([], (0, 0, 4)),
        (["--gpu"], (0, 2, 2)),
        (["--strict"], (0, 1, 3)),
        (["--gpu", "--strict"], (0, 3, 1)),
        (["--strict", "--gpu"], (0, 3, 1)),
    ],
)
def test_the_runner_can_demand_a_gpu(machine, flags, counts):
    skips = pytest_skip("no CUDA device") + pytest_skip("needs torch")
    machine.runners_report(ctest_skip("ops_gpu") + ctest_skip("real"), skips)
    output = machine.run("tests/run.sh", *flags, status=int(counts[1] > 0))
    assert output.splitlines()[-1] == "{} passed, {} failed, {} skipped".format(*counts)
    assert ("may not be skipped: no CUDA device" in output) == ("--gpu" in flags)
    assert "--gpu" not in machine.calls("cmake")[0]


def test_a_runners_own_status_counts_and_the_folder_is_the_callers(machine):
    machine.runners_report(PASSED, PASSED, status=1)
    (machine.bin / "out").mkdir()
    machine.run("tests/run.sh", "out", "-DEXTRA=1", status=1)
    assert machine.calls("cmake")[0].endswith("-DMINF_TESTS=ON -DEXTRA=1")
    assert machine.calls(f"ctest --test-dir {machine.bin}/out ")
