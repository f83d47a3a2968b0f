"""A decoupled Triton model may answer with an error and go on."""

import json

import pytest
from conftest import eventually, fails
from repositories import DECOUPLED, ONE

STUMBLES = """
    def execute(self, requests):
        sender = requests[0].get_response_sender()
        for i in range(40):  # more than a stream's credit
            sender.send(reply(y=np.uint8([i])))
            sender.send(pb.InferenceResponse(error=pb.TritonError(f"stumble {i}", pb.TritonError.NOT_FOUND)))
        if asked(requests[0]) == "fail":
            sender.send(pb.InferenceResponse(error="the end"), pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        elif asked(requests[0]) != "drop":
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
EXPECTED = [item for i in range(40) for item in (i, f"stumble {i}")]


@pytest.fixture
def plain(repository):
    repository.add("m", STUMBLES, DECOUPLED)
    collects = """
        def answer(self, request):
            call = pb.InferenceRequest(model_name="m", inputs=request.inputs(), requested_output_names=["y"])
            seen = [
                r.error().message() if r.has_error() else int(r.output_tensors()[0].as_numpy()[0])
                for r in call.exec(decoupled=True)
            ]
            return reply({"seen": json.dumps(seen)})
    """
    repository.add("caller", collects)
    return repository.serve("m")


def describe(response):
    if response.error is None:
        return int(response["y"][0])
    assert response.error.code.name == "NOT_FOUND" and not response
    return response.error.message


def test_an_error_ends_the_stream_unless_the_caller_opts_in(repository, plain):
    stream = plain.stream(ONE)
    assert describe(next(stream)) == 0
    with fails("NOT_FOUND", "stumble 0"):
        next(stream)

    model = repository.world.connect("m", error_responses=True)
    for ending in ("final", "drop"):
        assert [describe(response) for response in model.stream(ONE, params={"do": ending})] == EXPECTED
    seen = []
    with fails("INTERNAL", "the end"):
        seen.extend(map(describe, model.stream(ONE, params={"do": "fail"})))
    assert seen == EXPECTED
    eventually(repository.world.settled)


def test_bls_reads_on_after_an_error(repository, plain):
    assert json.loads(repository.world.connect("caller").call(ONE).params["seen"]) == EXPECTED
