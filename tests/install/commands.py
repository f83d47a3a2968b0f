"""Runs programs as a user who has set nothing up for the checkout."""

import contextlib
import os
import subprocess

NO_DOORS = ("--allow-http=false", "--allow-grpc=false", "--allow-metrics=false")
PATIENCE = 120  # seconds after which a program that is not a build has hung


def environment(**extra):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "TENSORDUCT_"))}
    return {name: str(value) for name, value in (inherited | extra).items() if not name.startswith("GIT_")}


def run(*command, env=None, timeout=PATIENCE, **options):
    """Returns the output of a command, which must succeed."""
    result = subprocess.run(command, env=environment(**env or {}), capture_output=True, timeout=timeout, **options)
    assert result.returncode == 0, f"{command}: exit {result.returncode}\n{result.stderr.decode(errors='replace')}"
    return result.stdout.decode()


def go(verb, *args, cwd, **env):
    """Builds with the settings of scripts/dist, so that all builds share their compiled packages."""
    run("go", verb, "-trimpath", "-ldflags=-s -w", *args, cwd=cwd, env={"CGO_ENABLED": 0, **env}, timeout=None)


@contextlib.contextmanager
def running(*command, env=None, **options):
    with subprocess.Popen(command, env=environment(**env or {}), stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()
