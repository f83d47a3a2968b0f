"""These tests need root, and a network namespace of their own. "make test-cluster" runs them so."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest
from processes import HERE, SOURCE, output


@pytest.fixture(scope="session", autouse=True)
def private_network():
    """The image listens on all addresses, and every server here has a fixed port."""
    assert output("ip", "-oneline", "link", "show", "up") == "", "run the tests under 'unshare --net'"
    output("ip", "link", "set", "lo", "up")
    os.umask(0o022)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def empty_dir(tmp_path_factory):
    """Makes directories that any user may write to, as an emptyDir volume is."""

    def make():
        path = tmp_path_factory.mktemp("volume")
        path.chmod(0o777)
        return path

    return make


@pytest.fixture
def models(tmp_path):
    """A repository with the model "witness"."""
    shutil.copytree(HERE / "models/witness", tmp_path / "models/witness")
    output("chmod", "-R", "a+rX", tmp_path / "models")
    return tmp_path / "models"


@pytest.fixture(scope="session")
def tools():
    """The directory of kube-apiserver, kubectl, etcd and prometheus."""
    return Path(os.environ["TENSORDUCT_TEST_KUBERNETES"]) / "bin"


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    path = tmp_path_factory.mktemp("command") / "tensorduct"
    output("go", "build", "-o", path, "./cmd/tensorduct", cwd=SOURCE)
    return path
