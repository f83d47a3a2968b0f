"""Serves the pipeline, and checks that its answers equal those of the same code in one process."""

import argparse
import contextlib
import io
import json
import re
import runpy
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorduct
from PIL import Image, ImageDraw

HERE = Path(__file__).resolve().parent
STEPS = ("decode", "classify", "label")


def drawings() -> dict[str, bytes]:
    """Returns image files that differ in subject, size, format and colour mode."""
    ball = Image.new("RGB", (640, 480), "darkgreen")
    ImageDraw.Draw(ball).ellipse((170, 90, 470, 390), "greenyellow", "white", 8)
    squares = Image.fromarray((np.indices((300, 500)) // 50).sum(axis=0) % 2 == 0)
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (1500, 1000, 4), np.uint8))
    fractal = Image.effect_mandelbrot((333, 257), (-2, -1.2, 1, 1.2), 50)
    dot = Image.new("RGB", (1, 1), "red")
    images = {"ball.jpeg": ball, "squares.png": squares, "noise.png": noise, "fractal.gif": fractal, "dot.bmp": dot}
    files = {}
    for name, image in images.items():
        image.save(file := io.BytesIO(), name.split(".")[1])
        files[name] = file.getvalue()
    return files


@contextlib.contextmanager
def serving(command: str) -> Iterator[tuple[str, str]]:
    """Runs a daemon of its own, and gives its socket and its HTTP address once the models are ready."""
    with tempfile.TemporaryDirectory() as directory:
        socket, log = f"{directory}/socket", Path(directory, "log")
        serve = [command, "serve", "--socket", socket, "--model-repository", str(HERE / "models")]
        serve += ["--python", sys.executable, "--http-port=0", "--allow-grpc=false", "--allow-metrics=false"]
        ready = [command, "status", "--socket", socket, "--ready"]
        with log.open("w") as file, subprocess.Popen(serve, stderr=file) as daemon:
            try:
                while subprocess.run(ready, capture_output=True).returncode != 0:
                    assert daemon.poll() is None, "the daemon has exited"
                    time.sleep(0.5)
                yield socket, re.findall(r"door=http address=(\S+)", log.read_text())[0]
            except BaseException:
                print(log.read_text(), file=sys.stderr)
                raise
            finally:
                daemon.terminate()


def load(name: str, address: str) -> Any:
    """Initializes a model in this process, with the config that the daemon has read."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/v2/models/{name}/config") as response:
        config = response.read().decode()
    model = runpy.run_path(str(HERE / "models" / name / "1/model.py"))["TritonPythonModel"]()
    model.initialize({"model_config": config})
    return model


def check_processes(command: str, socket: str) -> None:
    status = json.loads(subprocess.check_output([command, "status", "--socket", socket, "--json"]))
    steps = [model for model in status["models"] if model["name"].split(":")[0] in STEPS]
    pids = {instance["pid"] for model in steps for instance in model["instances"] if instance["calls"]}
    assert len(pids) == len(STEPS), status
    print("ok  three processes served the calls")


def check_preprocessing(decode: Any, classify: Any, files: dict[str, bytes]) -> None:
    """Compares decode with the transform that timm gives for the classifier."""
    from timm import data  # type: ignore[import-not-found]

    transform = data.create_transform(**data.resolve_model_data_config(classify.network))
    for name, file in files.items():
        expected = transform(Image.open(io.BytesIO(file)).convert("RGB")).numpy()
        # Resampling only the crop may round each of its two passes the other way.
        np.testing.assert_allclose(decode.decode([file])[0], expected, atol=2.5 / 255 / decode.std.min(), err_msg=name)
    print("ok  decode agrees with timm's own preprocessing")


def check_refusals(pipeline: tensorduct.Model, file: bytes) -> None:
    for bad in b"", b"not an image", file[: len(file) // 2]:
        try:
            pipeline.call({"image": np.array([[file], [bad]], dtype=object)})
        except tensorduct.Error as error:
            assert error.code.name == "INVALID_ARGUMENT" and re.search("decode.*image 1", str(error)), error
        else:
            raise AssertionError(f"{bad[:20]!r} was accepted")
    print("ok  a broken file fails its call, which names the step")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", default="tensorduct", help="the tensorduct executable")
    parser.add_argument("images", nargs="*", type=Path, metavar="IMAGE", help="files to check besides the drawn ones")
    args = parser.parse_args()
    drawn = drawings()
    batches = {name: [file] for name, file in drawn.items()} | {"all as one batch": list(drawn.values())}
    batches |= {str(path): [path.read_bytes()] for path in args.images}
    sys.path.append(str(HERE.parents[1] / "python/scripts"))  # triton_python_backend_utils

    with serving(args.command) as (socket, address), tensorduct.connect("pipeline", socket=socket) as pipeline:
        decode, classify, label = (load(name, address) for name in STEPS)
        check_preprocessing(decode, classify, drawn)
        check_refusals(pipeline, drawn["ball.jpeg"])
        for name, files in batches.items():
            labels, probabilities = label.label(classify.classify(decode.decode(files)))
            response = pipeline.call({"image": np.array([[file] for file in files], dtype=object)})
            np.testing.assert_array_equal(response["labels"], labels, name, strict=True)
            np.testing.assert_array_equal(response["probabilities"], probabilities, name, strict=True)
            print(f"ok  {name}: {'; '.join(best.decode() for best in labels[:, 0])}")
        check_processes(args.command, socket)


if __name__ == "__main__":
    main()
