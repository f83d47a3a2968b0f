import subprocess

import pytest

pytest.register_assert_rewrite("daemon")

from daemon import ROOT, go_build  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=1, help="the first seed")
    parser.addoption("--seeds", type=int, default=1, help="how many seeds to run, each with a repository of its own")
    parser.addoption("--graphs", type=int, default=100, help="how many graphs to run for each seed")
    parser.addoption("--graph", type=int, help="run only this graph of the seed, as many times as --graphs says")
    parser.addoption("--floods", type=int, default=6, help="how many pipelines to overload for each seed")
    parser.addoption("--flood", type=int, help="run only this flood of the seed, as many times as --floods says")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first = metafunc.config.getoption("seed")
        metafunc.parametrize("seed", range(first, first + metafunc.config.getoption("seeds")))


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    return go_build(ROOT, "./cmd/tensorduct", tmp_path_factory.mktemp("bin") / "tensorduct")


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """The command of the generic model in each compiled language."""
    in_c = subprocess.run([ROOT / "core/tests/build", "graphs"], stdout=subprocess.PIPE, text=True, check=True)
    in_go = go_build(ROOT, "./tests/graphs/gomodel", tmp_path_factory.mktemp("bin") / "gomodel")
    return {"go": [in_go], "c": in_c.stdout.splitlines()}
