"""mini-infer as a part of another CMake project."""

import json
import re
import subprocess

import built
import pytest
from built import run

PARENT = """
cmake_minimum_required(VERSION 3.22)
project(parent VERSION 7 LANGUAGES C)
if(SOURCE)
  add_subdirectory(${SOURCE} mini-infer)
endif()
add_executable(own own.c)
if(SOURCE)
  target_link_libraries(own PRIVATE mini_infer::static)
endif()
install(FILES own.c TYPE DATA)
"""


def configure(folder, *settings):
    folder.mkdir()
    (folder / "CMakeLists.txt").write_text(PARENT)
    (folder / "own.c").write_text("int main(void) { return 0; }\n")
    run("cmake", "-S", folder, "-B", folder / "build", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *settings)
    cache = (folder / "build/CMakeCache.txt").read_text().replace(str(folder), "")
    entries = json.loads((folder / "build/compile_commands.json").read_text())
    commands = {entry["file"].rpartition("/")[2]: entry["command"].split() for entry in entries}
    return dict(re.findall(r"^(\w[^:]*):(?!INTERNAL|STATIC)\w+=(.*)", cache, re.MULTILINE)), commands


def test_the_parent_is_not_disturbed(tmp_path):
    alone, plain = configure(tmp_path / "alone")
    cache, commands = configure(tmp_path / "parent", f"-DSOURCE={built.ROOT}", "-DMINF_CUDA=OFF")
    assert {name: value for name, value in cache.items() if not name.startswith(("MINF_", "SOURCE"))} == alone

    flags = [word for word in commands["own.c"] if word.startswith("-") and word not in plain["own.c"]]
    assert flags == [f"-I{built.ROOT}/engine/include"]
    assert "-O3" in commands["portable.c"]
    assert "main.c" not in commands
    assert not list((tmp_path / "parent/build").rglob("CPack*"))
    run("cmake", "--install", tmp_path / "parent/build", "--prefix", tmp_path / "prefix")
    assert [file.name for file in (tmp_path / "prefix").rglob("*.*")] == ["own.c"]


def test_missing_libraries_are_named_together(tmp_path):
    nowhere = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    result = subprocess.run(
        ["cmake", "-S", built.ROOT, "-B", tmp_path, *nowhere], capture_output=True, check=False
    )
    assert result.returncode == 1
    assert b"apt-get install libjson-c-dev libpcre2-dev libutf8proc-dev libcurl4-openssl-dev" in result.stderr


@pytest.mark.packaging
def test_fetch_content(git_url, generates, tmp_path):
    settings = [f"-DMINI_INFER_GIT={git_url}", "-DMINI_INFER_TAG=main", "-DMINF_CUDA=OFF"]
    run("cmake", "-S", built.ROOT / "docs/examples/c", "-B", tmp_path, *settings)
    run("cmake", "--build", tmp_path)
    generates(tmp_path / "generate")
    generates(tmp_path / "generate_static")
