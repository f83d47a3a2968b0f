"""A model has its process to itself, as it does on Triton."""

import json
import textwrap

import pytest
from conftest import eventually
from repositories import ONE, PRELUDE, VECTORS

HERE_FIRST = "import os, sys\nsys.path.insert(0, os.path.dirname(__file__))\n"


def add(repository, top="", methods="", files=None, config=VECTORS):
    """Adds the model m, whose file starts with `top`."""
    directory = repository.add("m", config=config)
    (directory / "model.py").write_text(top + "\n" + PRELUDE + textwrap.indent(textwrap.dedent(methods), "    "))
    for name, text in (files or {}).items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    return directory


def serve(repository, name="m"):
    repository.start("--disable-auto-complete-config")
    eventually(lambda: repository.daemon.poll() is not None or f"model loaded model={name}" in repository.log())
    assert repository.daemon.poll() is None, repository.log()
    return repository.world.connect(name)


def reporting(expression):
    return f"def answer(self, request): return reply({{'seen': json.dumps({expression})}}, y=x_of(request))"


def seen(model):
    return json.loads(model.call(ONE).params["seen"])


@pytest.mark.parametrize("before", ["", "import triton_python_backend_utils"])
def test_a_model_sets_up_numpy_and_protobuf_before_they_are_imported(repository, monkeypatch, before):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    top = f"""{before}
import os, sys
early = sorted(sys.modules.keys() & {{"numpy", "grpc", "google.protobuf"}})
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"] = "python"
import numpy
threads = len(os.listdir("/proc/self/task"))
from google.protobuf.internal import api_implementation"""
    add(repository, top, reporting("[early, threads, api_implementation.Type()]"))
    assert seen(serve(repository)) == [[], 1, "python"]


def test_a_copy_of_tritons_helpers_beside_the_model(repository):
    helpers = """
import numpy as np

def get_input_tensor_by_name(request, name):
    return next(tensor for tensor in request.inputs() if tensor.name() == name)

def added_by_the_user():
    return "kept"

class Tensor:
    "A stand-in, for the model's unit tests."
"""
    expression = "[pb.added_by_the_user(), pb.get_model_dir(), pb.Logger.log_info('noted')]"
    directory = add(repository, "", reporting(expression), {"triton_python_backend_utils.py": helpers})
    assert seen(serve(repository)) == ["kept", str(directory), None]
    eventually(lambda: "[m_0_0] INFO noted" in repository.log())


NAMES = ["scripts.run", "run", "missing", "check", "launch", "sources", "utils", "main", "grpc", "google"]
STANDARD_NAMES = ["queue", "secrets", "asyncio", "socket", "logging", "resource"]


@pytest.mark.parametrize("when", ["before ours", "after ours"])
def test_a_models_modules_and_ours_do_not_meet(repository, when):
    """The model calls another, for the parts of gRPC that are imported late."""
    names = NAMES + STANDARD_NAMES
    files = {name.replace(".", "/") + ".py": f"NAME = {name!r}" for name in names}
    files["platform.py"] = files["json.py"] = "raise ImportError('NumPy and Triton have imported the real one')"
    source = f"""{HERE_FIRST}
import json, numpy, triton_python_backend_utils as pb
{"pb.Tensor" if when == "after ours" else ""}
import {", ".join(names)}

class TritonPythonModel:
    def execute(self, requests):
        import {", ".join(names)}
        inner = pb.InferenceRequest(model_name="other", inputs=requests[0].inputs(), requested_output_names=["y"])
        seen = json.dumps([module.NAME for module in ({", ".join(names)})])
        return [pb.InferenceResponse(inner.exec().output_tensors(), parameters={{"seen": seen}})]
"""
    add(repository, files=files | {"model.py": source})
    repository.add("other")
    model = serve(repository)
    eventually(lambda: not repository.not_ready())
    assert seen(model) == names and model.call(ONE)["y"].tolist() == [1]


def test_with_its_directory_last_a_model_gets_the_standard_library_once(repository):
    files = {"queue.py": "", "asyncio.py": "", "grpc.py": "NAME = 'own'"}
    top = "import triton_python_backend_utils as pb\npb.Tensor\nimport grpc, queue, concurrent.futures.thread as pool"
    methods = "async def execute(self, requests): return [self.answer(request) for request in requests]\n"
    add(repository, top, methods + reporting("[grpc.NAME, queue is pool.queue, hasattr(asyncio, 'sleep')]"), files)
    assert seen(serve(repository)) == ["own", True, True]


MEDDLING = """
import asyncio, io, logging, logging.config, os, signal, socket, sys, warnings
import numpy

class NoLoops(asyncio.DefaultEventLoopPolicy):
    def get_event_loop(self):
        raise RuntimeError("no loop")

def meddle():
    os.chdir("/")
    os.environ.clear()
    os.environ["TENSORDUCT_SOCKET"] = "/nowhere"
    logging.basicConfig(level=logging.DEBUG, force=True)
    logging.config.dictConfig({"version": 1, "disable_existing_loggers": True})
    logging.disable()
    sys.stdout = sys.stderr = io.StringIO()
    signal.signal(signal.SIGTERM, lambda *_: os._exit(9))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    socket.setdefaulttimeout(0.001)
    asyncio.set_event_loop_policy(NoLoops())
    numpy.seterr(all="raise")
    warnings.simplefilter("error")
    sys.path.clear()

import json, threading, time, triton_python_backend_utils
meddle()
"""
MEDDLER = """
def initialize(self, args):
    meddle()

def is_ready(self):
    return True

def answer(self, request):
    meddle()
    warnings.filterwarnings("ignore", ".*fork")
    if os.fork() == 0:
        os._exit(0)
    os.wait()
    pb.Logger.log_warn("100% heard")
    assert pb.is_model_ready("other")
    inner = pb.InferenceRequest(model_name="other", inputs=request.inputs(), requested_output_names=["y"])
    return inner.exec()

def finalize(self):
    pb.Logger.log_info("finalized")
"""


def test_what_a_model_does_to_its_process_does_not_reach_us(repository):
    add(repository, MEDDLING, MEDDLER)
    repository.add("other")
    model = serve(repository)
    eventually(lambda: not repository.not_ready())
    assert [model.call(ONE)["y"].tolist(), repository.world.connect("m").call(ONE)["y"].tolist()] == [[1], [1]]
    assert repository.stop() == 0
    assert repository.log().count("[m_0_0] WARNING 100% heard\n") == 2
    assert "[m_0_0] INFO finalized\n" in repository.log() and "ERROR" not in repository.log()


def test_a_spawned_worker_imports_the_model(repository):
    top = """
import multiprocessing, sys

def work(value):
    return [pb.Tensor("t", np.uint8([value])).as_numpy().tolist(), pb.get_model_dir(), sys.argv[1:]]
"""
    methods = "def initialize(self, args): self.pool = multiprocessing.get_context('spawn').Pool(1)\n"
    directory = add(repository, top, methods + reporting("self.pool.apply(work, [7])"))
    assert seen(serve(repository)) == [[7], str(directory), []]
