"""Makes a program's calls as a client outside: through the doors, or with the Python package."""

import contextlib
import http.client
import json
import mmap
import tempfile
from pathlib import Path

import numpy as np
from library import TIMEOUT_SECONDS, Library
from machine import encode_inputs, output_names
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype

REGION_BYTES = 1 << 30  # of which only the pages in use exist
REGION_OUTPUT_BYTES = 4 << 20
REGION_OUTPUTS = 2


def vector(data):
    return np.frombuffer(data, np.uint32).copy()


def grpc_request(step, arrays, ident=""):
    request = service_pb2.ModelInferRequest(model_name=step["model"], id=ident)
    for name, array in encode_inputs(step, arrays).items():
        request.inputs.add(name=name, datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
        request.raw_input_contents.append(array.tobytes())
    for name in output_names(step["wanted"]):
        request.outputs.add(name=name)
    return request


def grpc_outputs(step, response):
    contents = dict(zip((output.name for output in response.outputs), response.raw_output_contents, strict=True))
    return [vector(contents[name]) for name in output_names(step["wanted"])]


def stream_responses(replies):
    for reply in replies:
        assert not reply.error_message, reply.error_message
        if reply.infer_response.outputs:
            yield reply.infer_response


class Client(Library):
    """A machine's host, for one thread."""

    def __init__(self, daemon, handles):
        super().__init__(handles)
        self.daemon, self.cleanup = daemon, contextlib.ExitStack()
        self.region_name, self.region = "", None

    def close(self):
        self.cleanup.close()
        super().close()

    def start(self, step, arrays):
        door = {"http": self.http, "grpc": self.grpc, "grpc_stream": self.grpc_stream, "region": self.through_region}
        if step["how"] in door:
            return None, door[step["how"]](step, arrays)
        return super().start(step, arrays)

    def finish(self, started):
        names, responses = started
        return list(responses) if names is None else super().finish(started)

    def grpc(self, step, arrays):
        return [grpc_outputs(step, self.daemon.rpc.ModelInfer(grpc_request(step, arrays), timeout=TIMEOUT_SECONDS))]

    def grpc_stream(self, step, arrays):
        replies = self.daemon.rpc.ModelStreamInfer(iter([grpc_request(step, arrays)]), timeout=TIMEOUT_SECONDS)
        return (grpc_outputs(step, response) for response in stream_responses(replies))

    def post(self, path, header, data=()):
        """Returns the JSON of the reply, and the bytes after it."""
        text = json.dumps(header).encode()
        with contextlib.closing(http.client.HTTPConnection(self.daemon.http, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request("POST", path, b"".join([text, *data]), {"Inference-Header-Content-Length": len(text)})
            reply = connection.getresponse()
            body = reply.read()
        assert reply.status == 200, f"HTTP {reply.status}: {body.decode()}"
        length = int(reply.getheader("Inference-Header-Content-Length", len(body)))
        return json.loads(body[:length] or "{}"), memoryview(body)[length:]

    def http(self, step, arrays, places=None):
        """`places` has the parameters of the tensors that are in the region."""
        places = places or {}
        header, data = {"inputs": [], "outputs": []}, []
        for name, array in encode_inputs(step, arrays).items():
            parameters = places.get(name, {"binary_data_size": array.nbytes})
            datatype = np_to_triton_dtype(array.dtype)
            header["inputs"].append(
                {"name": name, "datatype": datatype, "shape": array.shape, "parameters": parameters}
            )
            if name not in places:
                data.append(array.tobytes())
        for name in output_names(step["wanted"]):
            header["outputs"].append({"name": name, "parameters": places.get(name, {"binary_data": True})})
        reply, rest = self.post(f"/v2/models/{step['model']}/infer", header, data)
        outputs = []
        for output in reply["outputs"]:
            size = 4 * output["shape"][-1]
            if output["name"] in places:
                start = places[output["name"]]["shared_memory_offset"]
                outputs.append(vector(self.region[start : start + size]))
            else:
                outputs.append(vector(rest[:size]))
                rest = rest[size:]
        return [outputs]

    def through_region(self, step, arrays):
        """Puts the inputs and the first outputs in the region, and reuses the inputs' room once it has the answer."""
        if self.region is None:
            self.register()
        places, end = {}, step["offset"]
        for index, array in enumerate(arrays):
            places[f"x{index}"] = self.place(end, array.nbytes)
            self.region[end : end + array.nbytes] = array.tobytes()
            end += array.nbytes
        first_output = step["offset"] if step["overlap"] else end
        for index, name in enumerate(output_names(step["wanted"])[:REGION_OUTPUTS]):
            places[name] = self.place(first_output + index * REGION_OUTPUT_BYTES, REGION_OUTPUT_BYTES)
        responses = self.http(step, arrays, places)
        self.region[:end] = b"\xee" * end
        return responses

    def place(self, offset, size):
        return {
            "shared_memory_region": self.region_name,
            "shared_memory_offset": offset,
            "shared_memory_byte_size": size,
        }

    def register(self):
        file = self.cleanup.enter_context(tempfile.NamedTemporaryFile(dir="/dev/shm", prefix="graphs-test-"))  # noqa: SIM115
        file.truncate(REGION_BYTES)
        self.region_name = Path(file.name).name
        self.region = self.cleanup.enter_context(mmap.mmap(file.fileno(), 0))
        path = f"/v2/systemsharedmemory/region/{self.region_name}"
        self.post(f"{path}/register", {"key": f"/{self.region_name}", "offset": 0, "byte_size": REGION_BYTES})
        self.cleanup.callback(self.post, f"{path}/unregister", {})
