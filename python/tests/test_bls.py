import numpy as np
from conftest import LARGE, eventually
from repositories import DECOUPLED, VECTORS

CALLEE = """
def answer(self, request):
    if asked(request) == "fail":
        return pb.InferenceResponse(error=pb.TritonError("no good", pb.TritonError.INVALID_ARG))
    while asked(request) == "block" and not request.is_cancelled():
        time.sleep(0.01)
    if asked(request) == "block":  # this answer may reach the caller before the caller sees its own deadline
        return pb.InferenceResponse(error=pb.TritonError("cancelled", pb.TritonError.UNAVAILABLE))
    x = x_of(request)
    x += 1
    return reply({"saw": f"{request.request_id()} {request.correlation_id()} {request.parameters()}"}, y=x)
"""
STREAM = """
def execute(self, requests):
    for request in requests:
        sender = request.get_response_sender()
        for i in range(3):
            sender.send(reply(y=np.uint8([i])))
        while asked(request) == "block" and not sender.is_cancelled():
            time.sleep(0.01)
        sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
# The parameter "do" names the check to run. A failed assertion fails the call.
CALLER = """
async def execute(self, requests):
    (request,) = requests
    self.x = pb.get_input_tensor_by_name(request, "x")
    response = await getattr(self, asked(request))() or reply()
    del self.x
    return [response]

def to(self, model, **options):
    return pb.InferenceRequest(model_name=model, inputs=[self.x], requested_output_names=["y"], **options)

def refused(self, response, code, text):
    assert response.has_error() and response.error().code() == code and text in response.error().message(), (
        response.has_error() and response.error().message())

async def forward(self):
    one, two = await asyncio.gather(self.to("callee").async_exec(), self.to("callee", model_version=1).async_exec())
    for response in one, two:
        assert (response.output_tensors()[0].as_numpy() == self.x.as_numpy() + 1).all()
    return pb.InferenceResponse(one.output_tensors())

async def extras(self):
    response = self.to("callee", request_id="r", correlation_id=7, parameters={"k": 1.5}).exec()
    assert json.loads(response.parameters()) == {"saw": 'r 7 {"k": 1.5}'}

async def errors(self):
    self.refused(self.to("callee", parameters={"do": "fail"}).exec(), pb.TritonError.INVALID_ARG, "no good")
    self.refused(self.to("nobody").exec(), pb.TritonError.NOT_FOUND, "nobody")
    self.refused(self.to("callee", model_version=2).exec(), pb.TritonError.NOT_FOUND, "no version")
    self.refused(await self.to("stream").async_exec(), pb.TritonError.INVALID_ARG, "decoupled=True")
    self.refused(await self.to("caller").async_exec(), pb.TritonError.INVALID_ARG, "wait for itself")
    (only,) = self.to("nobody").exec(decoupled=True)
    self.refused(only, pb.TritonError.NOT_FOUND, "nobody")
    late = self.to("callee", parameters={"do": "block"}, timeout=50_000).exec()
    self.refused(late, pb.TritonError.UNAVAILABLE, "")

async def streams(self):
    responses = await self.to("stream").async_exec(decoupled=True)
    for _ in range(2):
        assert [r.output_tensors()[0].as_numpy()[0] for r in responses] == [0, 1, 2]
    assert len(list(self.to("callee").exec(decoupled=True))) == 1
    responses = self.to("stream", parameters={"do": "block"}).exec(decoupled=True)
    threading.Timer(0.1, responses.cancel).start()
    self.refused(list(responses)[-1], pb.TritonError.CANCELLED, "cancelled")

async def loading(self):
    assert pb.is_model_ready("callee", "1") and not pb.is_model_ready("callee", "2")
    pb.unload_model("callee")
    assert not pb.is_model_ready("callee")
    self.refused(self.to("callee").exec(), pb.TritonError.NOT_FOUND, "unloaded")
    pb.load_model("callee")
    await self.forward()
    try:
        pb.load_model("nobody")
    except pb.TritonModelException as error:
        return reply({"why": str(error)})
"""


def test_calls_between_models(repository):
    repository.add("callee", CALLEE)
    repository.add("stream", STREAM, DECOUPLED)
    repository.add("caller", CALLER, VECTORS)
    world = repository.world
    model = repository.serve("caller", "--model-control-mode=explicit", "--load-model=*")
    assert not repository.not_ready("--wait", "30s")
    x = model.empty(LARGE, np.uint8)
    x[:] = 1
    assert (model.call({"x": x}, params={"do": "forward"})["y"] == 2).all() and (x == 1).all()
    assert world.copied() == (2 * LARGE, 0), "each callee owns a copy, since the model could answer before they do"
    assert repository.daemon.pid not in [backend["pid"] for backend in world.status()["backends"]]
    for check in ("extras", "errors", "streams"):
        model.call({"x": x}, params={"do": check})
    eventually(world.settled)
    assert "nobody" in model.call({"x": x}, params={"do": "loading"}).params["why"]
