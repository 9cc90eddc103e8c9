"""What CMake chooses on other machines: among fake CUDA toolkits and GPUs, and among copies of a library."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
KNOWN = {"11.5": "52 75 80 86", "12.4": "52 75 80 86 89 90", "13.0": "75 80 86 89 90 100 103 120"}
REAL = [*Path("/usr/local").glob("cuda*"), "/usr/local", "/usr", "/opt/cuda", ""]
# Everything but the last step, which would need a real toolkit.
SCRIPT = f"""
cmake_minimum_required(VERSION 3.22)
set(CMAKE_IGNORE_PATH {" ".join(f"{folder}/bin" for folder in REAL)})
macro(enable_language)
  message(STATUS "nvcc=${{CMAKE_CUDA_COMPILER}}")
  message(STATUS "gencode=${{MINF_GENCODE}}")
endmacro()
macro(find_package)
endmacro()
include("{ROOT}/kernels/cuda/toolchain.cmake")
"""


def program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.path = [folder / "bin"]

    def toolkit(self, name, version="13.0", compiles="true", on_path=False):
        root = self.folder / name
        if on_path:
            self.path.append(root / "bin")
        cases = f'*--version) echo "release {version}, V";; *--list-gpu-arch) echo {KNOWN[version]};;'
        return program(root / "bin/nvcc", f'case "$*" in {cases} *) {compiles};; esac')

    def gpu(self, answer):
        program(self.folder / "bin/nvidia-smi", answer)

    def configure(self, *arguments, **env):
        """The nvcc, or None for a CPU build; the code that it makes; the warnings."""
        (self.folder / "script.cmake").write_text(SCRIPT)
        env["PATH"] = ":".join(map(str, self.path))
        command = [shutil.which("cmake"), *arguments, "-P", "script.cmake"]
        result = subprocess.run(command, env=env, cwd=self.folder, capture_output=True, text=True, check=True)
        nvcc = re.search("nvcc=(.*)", result.stdout)
        code = " ".join(re.findall(r",code=(\w+)", result.stdout))
        return nvcc and nvcc[1], code, " ".join(result.stderr.split())


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ({"version": "11.5"}, "is CUDA 11.5"),
        ({"compiles": "echo unsupported GNU; exit 1"}, "unsupported GNU"),
    ],
)
def test_a_toolkit_that_cannot_build_is_passed_over(machine, bad, reason):
    old = machine.toolkit("old", on_path=True, **bad)
    nvcc, _, warnings = machine.configure()
    assert nvcc is None
    assert reason in warnings
    assert "CPU only" in warnings
    good = machine.toolkit("good", on_path=True)
    for arguments in [[], [f"-DCMAKE_CUDA_COMPILER={old}"]]:
        nvcc, _, warnings = machine.configure(*arguments)
        assert nvcc == good
        assert reason in warnings


def test_no_toolkit_is_worth_a_warning_only_beside_a_gpu(machine):
    assert machine.configure() == (None, "", "")
    machine.gpu("echo 8.6")
    assert "install the CUDA toolkit" in machine.configure()[2]


def test_a_named_toolkit_wins_over_the_path(machine):
    other = machine.toolkit("other", on_path=True)
    named = machine.toolkit("my cuda")
    root = str(machine.folder / "my cuda")
    for variables in [
        {"CUDACXX": named},
        *({name: root} for name in ["CUDAToolkit_ROOT", "CUDA_HOME", "CUDA_PATH"]),
    ]:
        assert machine.configure(**variables)[::2] == (named, "")
    assert machine.configure(f"-DCUDAToolkit_ROOT={root}")[0] == named
    assert machine.configure(f"-DCMAKE_CUDA_COMPILER={named}", CUDACXX=other)[0] == named
    nvcc, _, warnings = machine.configure(CUDAToolkit_ROOT="/absent")
    assert nvcc == other
    assert "/absent/bin/nvcc does not run" in warnings


def test_flags_and_a_host_compiler_can_make_a_toolkit_work(machine):
    nvcc = machine.toolkit(
        "cuda", compiles='case "$1" in -allow|-ccbin=g++-12) ;; *) exit 1;; esac', on_path=True
    )
    assert machine.configure()[0] is None
    assert machine.configure(CUDAHOSTCXX="g++-12")[0] == machine.configure(CUDAFLAGS="-allow")[0] == nvcc
    assert machine.configure(CUDACXX=f"{nvcc} -allow")[0] == f"{nvcc};-allow"


@pytest.mark.parametrize(
    ("asked", "code", "warning"),
    [
        ("8.6", "sm_86", ""),
        ("10.0", "sm_100", ""),
        ("100", "sm_100", ""),
        ("90a;80-real", "sm_80 sm_90a", ""),
        ("7.5 8.6+PTX", "sm_75 sm_86 compute_90", ""),
        ("sm_86,sm_100f", "sm_86 sm_100", ""),
        ("native", "sm_89", ""),
        ("all-major", "sm_75 sm_80 sm_90a sm_100 sm_120 compute_90", ""),
        ("130", "compute_90", "does not know sm_130"),
        ("70;80", "sm_80", "No code for sm_70"),
        ("6.1", "", "CPU only"),
        ("Ampere", "sm_89", '"Ampere"'),
    ],
)
def test_named_architectures(machine, asked, code, warning):
    machine.toolkit("cuda", on_path=True)
    machine.gpu("echo 8.9")
    by_variable = machine.configure(CUDAARCHS=asked)
    assert by_variable == machine.configure(f"-DCMAKE_CUDA_ARCHITECTURES={asked}", CUDAARCHS="75")
    assert by_variable[1] == code
    assert warning in by_variable[2]
    assert bool(warning) == bool(by_variable[2])


@pytest.mark.parametrize(
    ("version", "answer", "code"),
    [
        ("13.0", "echo 10.0; echo 10.0", "sm_100"),
        ("12.4", "echo 10.0", "compute_90"),
        ("13.0", "echo NVML library version: 535.104; exit 18", "sm_75 sm_80 sm_89 sm_90a sm_120 compute_90"),
        ("12.4", "exit 9", "sm_75 sm_80 sm_89 sm_90a compute_90"),
    ],
)
def test_the_machines_gpus(machine, version, answer, code):
    machine.toolkit("cuda", version, on_path=True)
    machine.gpu(answer)
    assert machine.configure()[1] == code


def test_headers_and_libraries_come_from_one_prefix(tmp_path):
    prefix = tmp_path / "prefix"
    whole = {"PCRE2_INCLUDE_DIR": "include/pcre2.h", "PCRE2_LIBRARY": "lib/libpcre2-8.so"}
    for name in [*whole.values(), "include/utf8proc.h", "lib/libjson-c.a"]:
        program(prefix / name, "")
    (tmp_path / "CMakeLists.txt").write_text(f"""
cmake_minimum_required(VERSION 3.22)
project(user C)
include("{ROOT}/tools/packaging/dependencies.cmake")
message(STATUS "rpath=${{CMAKE_INSTALL_RPATH}}")""")
    command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    cache = (tmp_path / "build/CMakeCache.txt").read_text()
    assert set(re.findall(rf"MINF_(\w+):\w+={re.escape(str(prefix))}", cache)) == set(whole)
    assert f"rpath={prefix}/lib\n" in output
