import asyncio
import json

import ml_dtypes
import numpy as np
import pytest
from conftest import LARGE, eventually, fails
from repositories import DECOUPLED, ONE, VECTORS
from test_calls import filled, x


def test_the_lifecycle_and_what_a_model_is_told(repository):
    directory = repository.add(
        "m",
        """
        @staticmethod
        def auto_complete_config(config):
            config.add_input({"name": "x", "data_type": "TYPE_UINT8", "dims": [-1]})
            config.add_output({"name": "y", "data_type": "TYPE_UINT8", "dims": [-1]})
            config.set_max_batch_size(4)
            config.set_dynamic_batching()
            return config

        def initialize(self, args):
            import helper
            from . import helper as relative
            self.args = {**args, "dir": pb.get_model_dir(), "module": __name__, "helper": helper.VALUE + relative.VALUE}
            print("printed\\x1b[2J")
            pb.Logger.log_warn("logged 100%")
            pb.Logger.log_verbose("hidden")

        def answer(self, request):
            seen = {"id": request.request_id(), "wanted": ",".join(request.requested_output_names())}
            return reply({**self.args, **seen, "own": request.parameters()})

        def finalize(self):
            print("finalized")
        """,
        config=None,
        version=3,
    )
    (directory / "helper.py").write_text("VALUE = 21")
    model = repository.serve("m")
    seen = model.call({"x": np.uint8([[1]])}, id="r1", params={"k": 1.5, "priority": 1}).params
    config = json.loads(seen.pop("model_config"))
    assert seen == {
        "model_repository": str(directory.parent),
        "model_version": "3",
        "model_name": "m",
        "model_instance_name": "m_0_0",
        "model_instance_kind": "CPU",
        "model_instance_device_id": "0",
        "dir": str(directory),
        "module": "3.model",
        "helper": 42,
        "id": "r1",
        "wanted": "y",
        "own": '{"k": 1.5}',
    }
    assert (config["backend"], config["input"][0]["dims"], config["input"][0]["optional"]) == ("python", [-1], False)
    assert config["dynamic_batching"]["preferred_batch_size"] == [4]
    assert repository.stop() == 0
    for line in "[m_0_0] printed\\x1b[2J", "[m_0_0] WARNING logged 100%", "[m_0_0] finalized":
        assert line in repository.log().splitlines()
    assert "hidden" not in repository.log()


def test_an_input_passes_through_with_no_copy_and_unwanted_outputs_are_dropped(repository):
    repository.add(
        "m",
        """
        def answer(self, request):
            return reply(y=x_of(request), z=x_of(request) + 1, undeclared=x_of(request) + 2)
        """,
        VECTORS + 'output { name: "z" data_type: TYPE_UINT8 dims: -1 }',
    )
    model = repository.serve("m")
    response = model.call(x(LARGE), ["y"])
    assert response.keys() == {"y"} and filled(response["y"], LARGE, 1)
    assert repository.world.copied()[1] == 0
    response = model.call(x(LARGE))
    assert response.keys() == {"y", "z"} and filled(response["z"], LARGE, 2)
    assert repository.world.copied()[1] == LARGE


@pytest.mark.parametrize("keyword", ["", "async "])
def test_errors_belong_to_their_request(repository, keyword):
    repository.add(
        "m",
        f"""
        {keyword}def execute(self, requests):
            (request,) = requests
            if asked(request) == "sender":
                sender = request.get_response_sender()
                threading.Timer(0.01, lambda: (sender.send(reply(y=np.uint8([5]))), sender.send(flags=1))).start()
                return None
            return {{
                "code": lambda: [pb.InferenceResponse(error=pb.TritonError("no such", pb.TritonError.NOT_FOUND))],
                "raise": lambda: 1 / 0,
                "tuple": lambda: (reply(),),
                "element": lambda: [5],
                "nothing": lambda: None,
                "list": lambda: pb.Tensor("y", [1]),
                "bls": lambda: pb.InferenceRequest(model_name="m"),
                None: lambda: [reply(y=x_of(request))],
            }}[asked(request)]()
        """,
    )
    model = repository.serve("m")
    for action, code, why in [
        ("code", "NOT_FOUND", "no such"),
        ("raise", "INTERNAL", "Failed to process the request(s) for model 'm_0_0', message: ZeroDivisionError"),
        ("tuple", "INTERNAL", "must return a list"),
        ("element", "INTERNAL", "returned a int"),
        ("nothing", "INTERNAL", "dropped the request"),
        ("list", "INTERNAL", "TypeError"),
        ("bls", "INTERNAL", "needs inputs"),
    ]:
        with fails(code, why):
            model.call(x(LARGE), params={"do": action})
        assert filled(model.call(x(LARGE))["y"], LARGE, 1)
    assert model.call(ONE, params={"do": "sender"})["y"].tolist() == [5]
    eventually(repository.world.settled)


@pytest.mark.parametrize("strict", [False, True])
def test_an_output_that_departs_from_the_config(repository, strict):
    repository.add("m", "def answer(self, request): return reply(y=np.float32([[1.5]]))")
    model = repository.serve("m", "--strict-outputs", str(strict))
    for _ in range(2):
        if strict:
            with fails("INTERNAL", "'y'", "FP32", "UINT8"):
                model.call(ONE)
        else:
            assert model.call(ONE)["y"].tolist() == [[1.5]]
    repository.stop()
    assert repository.log().count("departs from the config") == (not strict)


def test_bytes_and_dlpack(repository):
    repository.add(
        "m",
        """
        def answer(self, request):
            words, half = (pb.get_input_tensor_by_name(request, name) for name in ("words", "half"))
            assert (half.shape(), half.is_cpu()) == ([2], True)
            again = pb.deserialize_bytes_tensor(pb.serialize_byte_tensor(words.as_numpy()))
            assert again.tolist() == words.as_numpy().tolist()
            mixed = np.array([*words.as_numpy(), "é", 5, None], dtype=pb.triton_string_to_numpy("TYPE_STRING"))
            return pb.InferenceResponse([pb.Tensor("words", mixed), pb.Tensor.from_dlpack("half", half.to_dlpack())])
        """,
        "".join(
            f'{side} [{{ name: "words" data_type: TYPE_STRING dims: -1 }},'
            '{ name: "half" data_type: TYPE_BF16 dims: 2 }]'
            for side in ("input", "output")
        ),
    )
    response = repository.serve("m").call({"words": [b"", b"a\0\0"], "half": np.array([1.5, -2], ml_dtypes.bfloat16)})
    assert response["words"].tolist() == [b"", b"a\0\0", "é".encode(), b"5", b"None"]
    assert (response["half"].dtype, response["half"].tolist()) == (ml_dtypes.bfloat16, [1.5, -2])


STREAM = """
def stream(self, request):
    sender, array = request.get_response_sender(), x_of(request)
    for number in range(json.loads(request.parameters())["count"]):
        if sender.is_cancelled():
            print("cancelled")
            break
        array[:] = number % 256
        sender.send(reply(y=array, unwanted=array))
    if asked(request) == "fail":
        sender.send(pb.InferenceResponse(error=pb.TritonError("ran dry")))
    if asked(request) != "forget":
        sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


@pytest.mark.parametrize(
    "execute",
    [
        "def execute(self, requests): threading.Thread(target=self.stream, args=requests).start()",
        "async def execute(self, requests): await asyncio.to_thread(self.stream, *requests)",
    ],
)
def test_a_decoupled_model(repository, execute):
    repository.add("m", STREAM + execute, DECOUPLED)
    model = repository.serve("m")
    slow = model.stream(x(LARGE), params={"count": 1 << 40})
    next(slow)
    for size, count in (1, 0), (1, 300), (5000, 40):
        responses = list(model.stream(x(size), params={"count": count}))
        assert len(responses) == count
        assert all(r.keys() == {"y"} and filled(r["y"], size, i % 256) for i, r in enumerate(responses))
    del responses
    for action, why in ("fail", "ran dry"), ("forget", "final flag"):
        stream = model.stream(ONE, params={"count": 1, "do": action})
        next(stream)
        with fails("INTERNAL", why):
            next(stream)
    slow.close()
    eventually(lambda: "[m_0_0] cancelled" in repository.log())
    eventually(repository.world.settled)


BATCHING = """
def execute(self, requests):
    while os.path.exists(pb.get_model_dir() + "/hold"):
        time.sleep(0.005)
    sizes = json.dumps([len(x_of(request)) for request in requests])
    return [reply({"sizes": sizes}, y=x_of(request)) for request in requests]
"""


def test_dynamic_batching(repository):
    config = "max_batch_size: 8 dynamic_batching { preferred_batch_size: [4, 8] max_queue_delay_microseconds: %d }"
    repository.add("patient", BATCHING, VECTORS + config % 1e9)
    repository.add("hasty", BATCHING, VECTORS + config % 1000)
    model = repository.serve("patient")

    async def batches(*shapes):
        arrays = [np.full(shape, number, np.uint8) for number, shape in enumerate(shapes)]
        responses = await asyncio.gather(*(model.acall({"x": array}) for array in arrays))
        assert [response["y"].tolist() for response in responses] == [array.tolist() for array in arrays]
        return [json.loads(response.params["sizes"]) for response in responses]

    assert asyncio.run(batches((4, 1))) == [[4]]
    assert asyncio.run(batches((1, 1), (2, 1), (1, 1))) == [[1, 2, 1]] * 3
    assert asyncio.run(batches((3, 1), (8, 1))) == [[3], [8]], "a request is never split"
    assert asyncio.run(batches((1, 2), (4, 3))) == [[1], [4]], "shapes must agree"
    assert repository.world.connect("hasty").call({"x": np.uint8([[1]])}).params == {"sizes": "[1]"}
    for rows in 0, 9:
        with fails("INVALID_ARGUMENT", "'x'", "1 to 8"):
            model.call({"x": np.zeros((rows, 1), np.uint8)})


@pytest.mark.parametrize(
    ("policy", "why"), [("max_queue_size: 1", "max_queue_size"), ("default_timeout_microseconds: 300000", "expired")]
)
def test_queue_limits(repository, policy, why):
    directory = repository.add(
        "m", BATCHING, f"{VECTORS} max_batch_size: 1 dynamic_batching {{ default_queue_policy {{ {policy} }} }}"
    )
    model = repository.serve("m")
    model.call({"x": np.uint8([[1]])})  # with its plan ready, calls are sent in order
    (directory / "hold").touch()

    async def overload():
        calls = [asyncio.ensure_future(model.acall({"x": np.uint8([[1]])})) for _ in range(3)]
        (refused, *_), _ = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        (directory / "hold").unlink()
        with fails("UNAVAILABLE", why):
            await refused
        return await asyncio.gather(*calls, return_exceptions=True)

    assert asyncio.run(overload())[0]["y"].tolist() == [[1]]


def test_reshape_and_optional_inputs(repository):
    repository.add(
        "m",
        """
        def answer(self, request):
            shapes = {tensor.name(): str(tensor.shape()) for tensor in request.inputs()}
            return reply(shapes, y=x_of(request).sum((1, 2), np.uint8))
        """,
        """
        max_batch_size: 4
        input { name: "x" data_type: TYPE_UINT8 dims: [2, 3, -1] reshape { shape: [6, -1] } }
        input { name: "extra" data_type: TYPE_BOOL dims: 1 optional: true }
        output { name: "y" data_type: TYPE_UINT8 dims: 1 reshape {} }
        """,
    )
    model, inputs = repository.serve("m", "--strict-outputs"), {"x": np.ones((2, 2, 3, 5), np.uint8)}
    response = model.call(inputs)
    assert (response.params, response["y"].tolist()) == ({"x": "[2, 6, 5]"}, [[30], [30]])
    assert model.call({**inputs, "extra": [[True], [False]]}).params["extra"] == "[2, 1]"
    with fails("INVALID_ARGUMENT", "must agree"):
        model.call({**inputs, "extra": [[True]]})


def test_a_model_may_reuse_an_array_that_triton_would_have_copied(repository):
    repository.add(
        "m",
        """
        words, table = np.empty((1, 1), object), np.empty((1, 4), np.uint8)

        def answer(self, request):
            self.words[:], self.table[:] = str(x_of(request)[0, 0]), x_of(request)
            return reply(y=self.table[:, ::2], word=self.words)
        """,
        VECTORS
        + """output { name: "word" data_type: TYPE_STRING dims: 1 }
        max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 1000000000 }""",
    )
    model = repository.serve("m")

    async def batch():
        return await asyncio.gather(*(model.acall({"x": [[value]]}) for value in (1, 2)))

    assert [(r["y"].tolist(), r["word"].tolist()) for r in asyncio.run(batch())] == [
        ([[1, 1]], [[b"1"]]),
        ([[2, 2]], [[b"2"]]),
    ]


def test_a_slow_reader_does_not_stop_the_event_loop(repository):
    repository.add("m", STREAM + "async def execute(self, requests): self.stream(*requests)", DECOUPLED)
    model = repository.serve("m")
    slow = model.stream(ONE, params={"count": 200})
    next(slow)
    assert len(list(model.stream(ONE, params={"count": 100}))) == 100
    assert [response["y"][0] for response in slow] == list(range(1, 200))


def test_an_input_that_the_model_keeps_is_its_own_however_the_call_ends(repository):
    repository.add(
        "m",
        """
        def answer(self, request):
            if asked(request):
                self.kept = x_of(request)
                return None
            return reply(y=self.kept.copy())
        """,
    )
    model = repository.serve("m")
    array = model.empty(LARGE, np.uint8)
    array[:] = 1
    with fails("INTERNAL", "dropped"):
        model.call({"x": array}, params={"do": "keep"})
    array[:] = 9
    assert filled(model.call(ONE)["y"], LARGE, 1)


# A failed assertion fails the call.
ARGUMENTS = """
@staticmethod
def auto_complete_config(config):
    assert config._model_config is config.as_dict()
    config._model_config["input"].append({"name": "extra", "data_type": "TYPE_BOOL", "dims": [1], "optional": True})
    return config

def answer(self, request):
    x = pb.get_input_tensor_by_name(request, b"x")
    for text in b"callee", bytearray(b"callee"), np.bytes_(b"callee"), np.str_("callee"):
        call = pb.InferenceRequest(text, text, (x,), np.array([b"y"], object), text)
        assert (call.request_id(), call.correlation_id(), call.requested_output_names()) == ("callee", "callee", {"y"})
        assert pb.get_output_tensor_by_name(call.exec(np.False_), b"y").as_numpy() == 1
        assert pb.Tensor(text, np.uint8([1])).name() == pb.Tensor.from_dlpack(text, x).name() == "callee"
        assert pb.TritonError(message=text).message() == "callee"
        assert pb.is_model_ready(text, b"1")
    for one in np.int32(1), np.array(1), np.array([1]), np.float32(1), np.True_, True:
        call = pb.InferenceRequest("", one, iter([x]), {"y"}, "callee", one, one, one, parameters={"k": np.True_})
        assert (call.correlation_id(), call.flags(), call.timeout(), call.parameters()) == (1, 1, 1, '{"k": true}')
        assert not pb.InferenceRequest("", 0, [x], ["y"], "callee", one).exec().has_error()
    usual = {"inputs": [x], "requested_output_names": ["y"], "model_name": "callee"}
    for wrong in {"model_name": 5}, {"model_version": "1"}, {"timeout": 1.5}, {"requested_output_names": b"y"}:
        try:
            pb.InferenceRequest(**usual | wrong)
        except TypeError as error:
            assert str(error).startswith(*wrong), error
        else:
            raise AssertionError(wrong)
    request.set_flags(np.uint32(2))
    assert request.flags() == 2
    assert pb.InferenceRequest(**usual).exec().parameters() == pb.InferenceResponse().parameters() == "{}"
    assert pb.TritonError("", pb.TritonError.NOT_FOUND).code().name == "NOT_FOUND"
    pb.Logger.log("café".encode(), pb.Logger.LogLevel.WARNING)
    gauge = pb.MetricFamily(b"level", b"A level.", pb.MetricFamily.GAUGE).Metric()
    gauge.set(np.array([2]))
    assert gauge.value() == 2
    pb.unload_model(b"callee", np.False_)
    pb.load_model(b"callee", config=b"")

    class LazilyNegated:  # as a torch tensor with its negative bit set is
        __dlpack__, __dlpack_device__ = np.int8([-3]).__dlpack__, lambda _: (1, 0)
        resolve_neg = lambda _: np.int8([3])

    assert pb.Tensor.from_dlpack("y", LazilyNegated()).as_numpy() == 3
    return pb.InferenceResponse((pb.Tensor(b"y", x.as_numpy()),))
"""


def test_the_api_takes_what_tritons_bindings_take(repository):
    repository.add("callee", "def answer(self, request): return reply(y=x_of(request))")
    repository.add("m", ARGUMENTS)
    model = repository.serve("m", "--model-control-mode=explicit", "--load-model=*")
    assert not repository.not_ready("--wait", "60s")
    assert model.call({**ONE, "extra": [True]})["y"].tolist() == [1]
    eventually(lambda: "[m_0_0] WARNING café" in repository.log().splitlines())
