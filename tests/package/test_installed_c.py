"""`cmake --install` and CPack, on the build under test, used from outside the checkout."""

import re
import shlex
import shutil

import built
import pytest
from built import run

EXAMPLE = built.ROOT / "docs/examples/c"


@pytest.fixture(scope="module")
def sanitize():
    return [f"-fsanitize={kinds}" for kinds in [built.cached("MINF_SANITIZE")] if kinds]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed in one place, and moved to another."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", built.BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "a moved prefix")


@pytest.fixture(scope="module")
def libraries(prefix):
    return prefix / built.cached("CMAKE_INSTALL_LIBDIR")


def needed(binary):
    return re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", binary))


def pkg_config(libraries, *flags):
    return shlex.split(
        run("pkg-config", *flags, "mini_infer", env={"PKG_CONFIG_PATH": libraries / "pkgconfig"})
    )


def test_the_program_runs_from_any_prefix(prefix, generates):
    generates(prefix / "bin/mini-infer")


def test_nothing_installed_leads_back_to_the_build(prefix, libraries):
    texts = [file.read_text() for file in [*libraries.glob("cmake/*/*"), *libraries.glob("pkgconfig/*")]]
    texts += [
        run("readelf", "-d", file) for file in [prefix / "bin/mini-infer", libraries / "libmini_infer.so"]
    ]
    assert len(texts) == 6
    for place in [built.ROOT, built.BUILD, prefix.with_name("first")]:
        assert not any(f"{place}/" in text for text in texts)


def build_example(prefix, folder, sanitize):
    source = next(prefix.rglob("examples/c"))
    flags = " ".join(["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", *sanitize])
    run("cmake", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_FLAGS={flags}")
    run("cmake", "--build", folder)


def test_the_cmake_package(prefix, sanitize, generates, tmp_path):
    build_example(prefix, tmp_path, sanitize)
    for name, shared in [("generate", True), ("generate_static", False)]:
        generates(tmp_path / name)
        assert ("libmini_infer.so.0" in needed(tmp_path / name)) == shared


def test_pkg_config_with_the_shared_library(libraries, sanitize, generates, tmp_path):
    assert pkg_config(libraries, "--modversion") == [built.VERSION]
    flags = pkg_config(libraries, "--cflags", "--libs")
    run("cc", *sanitize, EXAMPLE / "generate.c", *flags, "-o", tmp_path / "generate")
    generates(tmp_path / "generate", LD_LIBRARY_PATH=libraries)


@pytest.mark.parametrize("compiler", ["cc", "c++"])
def test_the_archive_leaves_every_other_name_to_its_user(libraries, sanitize, generates, tmp_path, compiler):
    archive = libraries / "libmini_infer.a"
    assert run("ar", "t", archive) == "mini_infer.o\n"
    names = re.findall(
        r"^[0-9a-f]+ \w (.*)", run("nm", "--extern-only", "--defined-only", archive), re.MULTILINE
    )
    assert sorted(names) == sorted(re.findall(r"\nMINF_API [^(]*?(\w+)\(", built.HEADER.read_text()))

    ours = ["allocate", "pool_open", "json_object_put", "pcre2_compile_8", "utf8proc_version", "SHA256Init"]
    (tmp_path / "own.c").write_text("".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in ours))
    run("cc", "-c", "own.c", EXAMPLE / "generate.c", *pkg_config(libraries, "--cflags"), cwd=tmp_path)
    flags = ["-l:libmini_infer.a", "-Wl,--as-needed", *pkg_config(libraries, "--static", "--libs")]
    run(compiler, *sanitize, "generate.o", "own.o", *flags, "-o", "generate", cwd=tmp_path)
    assert "libmini_infer.so.0" not in needed(tmp_path / "generate")
    generates(tmp_path / "generate")


def test_the_header_is_cxx_too(prefix):
    run("c++", "-xc++", "-fsyntax-only", "-Wall", "-Wpedantic", "-Werror", prefix / "include/mini_infer.h")


def pack(generator, folder):
    run("cpack", "-G", generator, "-B", folder, cwd=built.BUILD)
    [package] = folder.glob("mini-infer*")
    return package


def test_the_tarball(sanitize, generates, tmp_path):
    run("tar", "-xf", pack("TGZ", tmp_path / "packed"), cwd=tmp_path)
    [prefix] = tmp_path.glob(f"mini-infer-{built.VERSION}-linux-*")
    generates(prefix / "bin/mini-infer")
    build_example(prefix, tmp_path / "example", sanitize)
    generates(tmp_path / "example/generate_static")  # packing strips what it can


def test_the_deb(sanitize, generates, tmp_path):
    if not all(map(shutil.which, ["dpkg-shlibdeps", "file"])):
        pytest.skip("needs dpkg-dev and file")
    package = pack("DEB", tmp_path / "packed")
    run("dpkg-deb", "--extract", package, tmp_path)
    generates(tmp_path / "usr/bin/mini-infer")
    build_example(tmp_path / "usr", tmp_path / "example", sanitize)
    generates(tmp_path / "example/generate")

    depends = {each.split()[0] for each in run("dpkg-deb", "--field", package, "Depends").split(",")}
    linked = needed(tmp_path / "usr/bin/mini-infer") + needed(next(tmp_path.glob("usr/**/libmini_infer.so")))
    owners = [
        set(re.findall(r"^[^:]+", run("dpkg", "--search", f"*/{name}"), re.MULTILINE)) for name in linked
    ]
    assert all(depends & candidates for candidates in owners)
    assert depends <= set().union(*owners)
    assert "libcurl4" in run("dpkg-deb", "--field", package, "Recommends")
    assert "Inst mini-infer" in run("apt-get", "install", "--simulate", "--no-install-recommends", package)
