"""Builds model repositories, and serves them with the real daemon."""

import subprocess
import sys
import textwrap

import numpy as np

PRELUDE = """\
import asyncio, json, os, sys, threading, time
import numpy as np
import triton_python_backend_utils as pb

def reply(parameters=None, **outputs):
    return pb.InferenceResponse([pb.Tensor(name, array) for name, array in outputs.items()], parameters=parameters)

def x_of(request):
    return pb.get_input_tensor_by_name(request, "x").as_numpy()

def asked(request):
    return json.loads(request.parameters()).get("do")

class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        return reply({"pid": os.getpid()}, y=x_of(request))
"""
VECTORS = 'input { name: "x" data_type: TYPE_UINT8 dims: -1 } output { name: "y" data_type: TYPE_UINT8 dims: -1 }\n'
DECOUPLED = VECTORS + "model_transaction_policy { decoupled: True }"
NO_DOORS = ("--allow-http=false", "--allow-grpc=false", "--allow-metrics=false")
ONE = {"x": np.uint8([1])}


class Repository:
    def __init__(self, world, root):
        self.world = world
        self.root = root / "models"
        self.log_file = root / "log"
        world.daemon.kill()
        world.daemon.wait()

    def add(self, name, methods="", config=VECTORS, version=1):
        """Adds an identity model, whose class goes on with `methods`."""
        directory = self.root / name / str(version)
        directory.mkdir(parents=True)
        (directory / "model.py").write_text(PRELUDE + textwrap.indent(textwrap.dedent(methods), "    "))
        if config is not None:
            (directory.parent / "config.pbtxt").write_text(config)
        return directory

    def command(self, verb, *flags):
        return [
            *self.world.build("cmd/tensorduct"),
            verb,
            "--model-repository",
            self.root,
            "--python",
            sys.executable,
            *flags,
        ]

    def start(self, *flags):
        with open(self.log_file, "w") as log:
            self.daemon = self.world.start(*self.command("serve", *NO_DOORS, *flags), stderr=log)
        self.world.cleanup.callback(self.stop)

    def stop(self):
        self.daemon.terminate()
        return self.daemon.wait()

    def serve(self, name, *flags):
        self.start(*flags)
        try:
            return self.world.connect(name, wait=100)
        finally:
            print(self.log())

    def log(self):
        return self.log_file.read_text()

    def not_ready(self, *args):
        """Returns why the daemon, or a model, is not ready, or ""."""
        command = [*self.world.build("cmd/tensorduct"), "status", "--socket", self.world.socket, "--ready", *args]
        return subprocess.run(command, capture_output=True, text=True).stderr
