import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("commands")

from commands import run  # noqa: E402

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


@pytest.fixture
def outside():
    """An empty directory far from the checkout, with a path short enough for a socket."""
    with tempfile.TemporaryDirectory(prefix="td", dir="/tmp") as directory:
        yield Path(directory)
