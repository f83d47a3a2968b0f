"""The generic models that use Triton's API. The repository's model.py files each pick one class."""

import asyncio
import inspect
import threading
import traceback

import numpy as np
import triton_python_backend_utils as pb_utils
from machine import Keeper, Machine, decode_inputs, encode_inputs, is_batching, output_names, recall

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


def outputs_of(step, result):
    responses = []
    for response in result if step["how"].endswith("decoupled") else [result]:
        if response.has_error():
            raise pb_utils.TritonModelException(response.error().message())
        if response.output_tensors():
            tensors = [pb_utils.get_output_tensor_by_name(response, name) for name in output_names(step["wanted"])]
            responses.append([tensor.as_numpy() for tensor in tensors])
    return responses


class Host:
    def initialize(self, args):
        self.name = args["model_name"]
        self.keeper = Keeper()

    def empty(self, step, length):
        return np.empty(length, np.uint32)

    def start(self, step, arrays):
        request = pb_utils.InferenceRequest(
            model_name=step["model"],
            inputs=[pb_utils.Tensor(name, array) for name, array in encode_inputs(step, arrays).items()],
            requested_output_names=output_names(step["wanted"]),
        )
        execute = request.async_exec if step["how"].startswith("async") else request.exec
        return step, execute(decoupled=step["how"].endswith("decoupled"))

    def finish(self, started):
        return outputs_of(*started)

    def load(self, request):
        program, inputs = decode_inputs({tensor.name(): tensor.as_numpy() for tensor in request.inputs()})
        return Machine(self, self.keeper, inputs), program

    def response(self, arrays):
        if is_batching(self.name):
            arrays = [array[np.newaxis] for array in arrays]
        return pb_utils.InferenceResponse(list(map(pb_utils.Tensor, output_names(len(arrays)), arrays)))

    async def run_async(self, request, send):
        machine, program = self.load(request)
        for step in program:
            if step["op"] == "send":
                send(self.response(machine.send(step)))
            elif step["op"] == "finish":
                start, result = machine.calls.pop(step["call"])
                if inspect.isawaitable(result):
                    result = await result
                machine.receive(step, outputs_of(start, result))
            elif step["op"] == "sleep":
                await asyncio.sleep(step["seconds"])
            else:
                machine.do(step)


class Plain(Host):
    def execute(self, requests):
        """Requests of one batch whose outputs are equal get the very same arrays."""
        self.keeper.check()
        responses, earlier = [], []
        for request in requests:
            machine, program = self.load(request)
            [arrays] = machine.run(program)
            arrays = [recall(array, earlier) for array in arrays]
            earlier += arrays
            responses.append(self.response(arrays))
        return responses


class Async(Host):
    async def execute(self, requests):
        self.keeper.check()
        responses = []
        for request in requests:
            await self.run_async(request, responses.append)
        return responses


class Stream(Host):
    def execute(self, requests):
        for request in requests:
            self.answer(request)

    def answer(self, request):
        sender = request.get_response_sender()
        try:
            self.keeper.check()
            machine, program = self.load(request)
            for step in program:
                if step["op"] == "send":
                    sender.send(self.response(machine.send(step)))
                else:
                    machine.do(step)
        except Exception:
            sender.send(pb_utils.InferenceResponse(error=pb_utils.TritonError(traceback.format_exc())), FINAL)
        else:
            sender.send(flags=FINAL)


class ThreadStream(Stream):
    def execute(self, requests):
        for request in requests:
            threading.Thread(target=self.answer, args=[request]).start()


class AsyncStream(Host):
    async def execute(self, requests):
        self.keeper.check()
        for request in requests:
            sender = request.get_response_sender()
            await self.run_async(request, sender.send)
            sender.send(flags=FINAL)
