"""Backends that are written in Python."""

from served import failure_of, start_with_grpc

BACKEND = """\
import json, pathlib, sys
import numpy as np
import triton_python_backend_utils as pb
from greetings import greet

class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "who", "data_type": "TYPE_STRING", "dims": [1]})
        config.add_output({"name": "text", "data_type": "TYPE_STRING", "dims": [1]})
        return config

    def initialize(self, args):
        assert json.loads(args["model_config"])["runtime"] == "model.py"
        assert pb.get_model_dir() not in sys.path
        self.word = json.loads(pathlib.Path(pb.get_model_dir(), "model.json").read_text())["word"]

    def execute(self, requests):
        names = [pb.get_input_tensor_by_name(request, "who").as_numpy()[0].decode() for request in requests]
        return [pb.InferenceResponse([pb.Tensor("text", np.array([greet(self.word, name)], object))]) for name in names]
"""


def test_one_backend_serves_each_model_that_names_it(repository, tmp_path):
    backend = tmp_path / "backends/greeter"
    backend.mkdir(parents=True)
    (backend / "model.py").write_text(BACKEND)
    (backend / "greetings.py").write_text("def greet(word, name): return f'{word}, {name}'")
    for name, backend_name in ("hello", "greeter"), ("salut", "greeter"), ("engine", "tensorrt"):
        version = repository.root / name / "1"
        version.mkdir(parents=True)
        (version / "model.json").write_text(f'{{"word": "{name}"}}')
        (version.parent / "config.pbtxt").write_text(f'backend: "{backend_name}" instance_group {{ kind: KIND_MODEL }}')
    start_with_grpc(repository, "--backend-directory", backend.parent)

    for name in "hello", "salut":
        assert repository.world.connect(name).call({"who": ["Ada"]})["text"].tolist() == [f"{name}, Ada".encode()]
    reason = failure_of(repository, "engine")
    assert 'backend "tensorrt" is not built in' in reason and "convert the model to ONNX" in reason
