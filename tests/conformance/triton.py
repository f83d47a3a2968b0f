"""Installs and starts NVIDIA's Triton 2.51 and perf_analyzer, from NVIDIA's wheels."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from contextlib import AbstractContextManager
from pathlib import Path

from . import servers


def serve(repository: Path) -> AbstractContextManager[servers.Server]:
    """Its models run in the environment of the calling Python."""
    home = _unpack("nvidia-pytriton==0.7.0") / "pytriton" / "tritonserver"
    stub = home / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub"
    if not (home / "backends" / "python" / stub.name).exists():
        shutil.copy(stub, home / "backends" / "python")
    env = _prepend("PATH", Path(sys.executable).parent) | _prepend(
        "LD_LIBRARY_PATH", sysconfig.get_config_var("LIBDIR")
    )
    command = [str(home / "bin" / "tritonserver"), f"--backend-directory={home}/backends"]
    return servers.run("triton", command, repository, env)


def perf_analyzer() -> tuple[Path, dict[str, str]]:
    """Returns the program and its environment."""
    program = _unpack("tritonclient==2.51.0") / "bin" / "perf_analyzer"
    cuda = _unpack("nvidia-cuda-runtime-cu12==12.9.79") / "nvidia" / "cuda_runtime" / "lib"
    has_library = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libb64.so.0d')"]
    subprocess.run([str(servers.ROOT / "scripts" / "need"), "libb64-0d", *has_library], check=True)
    return program, os.environ | _prepend("LD_LIBRARY_PATH", cuda)


def _unpack(wheel: str) -> Path:
    if platform.machine() != "x86_64":
        sys.exit("NVIDIA's programs are installed for x86-64 only")
    folder = servers.CACHE / wheel.replace("==", "-")
    if not folder.exists():
        print(f"installing {wheel}", file=sys.stderr)
        partial = servers.CACHE / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
        subprocess.run([*pip, f"--target={partial}", wheel], check=True)
        partial.rename(folder)
    return folder


def _prepend(variable: str, folder: Path | str) -> dict[str, str]:
    return {variable: f"{folder}:{os.environ.get(variable, '')}".rstrip(":")}
