import pytest

pytest.register_assert_rewrite("daemon", "versions")

from versions import RELEASES, build_release, build_today  # noqa: E402


@pytest.fixture(scope="session")
def new(tmp_path_factory):
    return build_today(tmp_path_factory.mktemp("new"))


@pytest.fixture(scope="session", params=RELEASES, ids=lambda commit: commit[:7])
def old(request, tmp_path_factory):
    return build_release(request.param, tmp_path_factory.mktemp("old"))


@pytest.fixture(scope="session")
def versions(old, new):
    return {"old": old, "new": new}
