"""However mini-infer is installed, it must continue one prompt with the text that NumPy's GPT-2 gives."""

import shutil
import subprocess

import built
import pytest

PROMPT = "Elizabeth was"
CONTINUATION = " not to be able to be at the time of the other, and the first of the other,"


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A copy outside the checkout."""
    return shutil.copytree(built.TINY, tmp_path_factory.mktemp("model") / "tiny")


@pytest.fixture(scope="session")
def generates(model):
    """Checks mini-infer, or an example that takes a model and a prompt. Gives its later lines."""

    def check(*command, **env):
        is_program = str(command[-1]).endswith("/mini-infer")
        words = ["run", model, "-n", 20, "-p", PROMPT] if is_program else [model, PROMPT]
        output = built.run(*command, *words, cwd=model.parent, env=env)
        assert output.partition("\n")[0] == CONTINUATION
        return output.splitlines()[1:]

    return check


@pytest.fixture(scope="session")
def git_url(tmp_path_factory):
    """A repository whose branch main holds the working tree's files, committed or not."""
    folder = tmp_path_factory.mktemp("git")
    listed = built.run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=built.ROOT)
    for name in listed.split("\0"):
        if (built.ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(built.ROOT / name, folder / name)
    for words in [
        "init -q -b main",
        "add -A",
        "-c user.name=test -c user.email=test@localhost commit -qm test",
    ]:
        subprocess.run(["git", *words.split()], cwd=folder, check=True)
    return folder.as_uri()
