import functools
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("commands")

from commands import run  # noqa: E402
from installation import Installation  # noqa: E402

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A repository whose one commit is the working tree, less what git ignores."""
    source = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for args in ("init",), ("add", "--all", "--force"), ("commit", "--no-verify", "--message", "The working tree"):
        run(*git, *args, cwd=source)
    return source


@pytest.fixture(scope="session")
def dist(source, tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    run("git", "clone", source, directory / "clone")
    run(directory / "clone/scripts/dist", cwd=directory, env={"PYTHON": sys.executable}, timeout=None)
    shutil.move(directory / "clone/dist", directory)
    shutil.rmtree(directory / "clone")
    return directory / "dist"


@pytest.fixture(scope="session")
def install(request, source, tmp_path_factory):
    @functools.cache
    def install(way):
        installation = Installation(tmp_path_factory.mktemp(way) / ("with a space" if way == "clone" else "root"))
        clone = tmp_path_factory.mktemp("clone") / "tensorduct"
        if way == "clone":
            shutil.copytree(source, clone)
            installation.from_clone(clone, "./python")
        elif way == "git-url":
            run("git", "clone", source.as_uri(), clone)
            installation.from_clone(clone, f"git+{source.as_uri()}#subdirectory=python")
        else:
            installation.from_release(request.getfixturevalue("dist"), way)
        return installation

    return install


@pytest.fixture
def outside():
    """An empty directory far from the checkout, with a path short enough for a socket."""
    with tempfile.TemporaryDirectory(prefix="td", dir="/tmp") as directory:
        yield Path(directory)
