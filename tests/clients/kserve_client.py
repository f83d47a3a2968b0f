"""Prints what the KServe SDK sees. It runs apart, as its protobuf names clash with tritonclient's."""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.grpc import grpc_predict_v2_pb2 as messages


def request(model, name, datatype, array, binary):
    item = InferInput(name, list(array.shape), datatype)
    item.set_data_from_numpy(array, binary_data=binary)
    return InferRequest(model, [item], request_id="7")


async def observe(client, infer, *url):
    seen = {"health": [await client.is_server_live(*url), await client.is_server_ready(*url)]}
    seen["ready"] = [await client.is_model_ready(*url, model) for model in ("scale", "vector")]
    for form in ("typed", "raw"):
        for model, name, datatype, array in [
            ("scale", "x", "FP32", np.float32([1.5, -2])),
            ("vector", "x", "UINT8", np.uint8([1, 255])),
            ("arithmetic", "BYTES", "BYTES", np.array([[b"test", b"word"]], object)),
        ]:
            reply = await infer(request(model, name, datatype, array, form == "raw"))
            outputs = {output.name: output.as_numpy().tolist() for output in reply.outputs}
            seen[f"{model} {form}"] = {"id": reply.id, "model": reply.model_name, **outputs}
    try:
        await infer(request("absent", "x", "FP32", np.float32([1]), False))
    except Exception as error:
        seen["error"] = str(error)
    return seen


async def main(http, grpc):
    url, rest, rpc = f"http://{http}", InferenceRESTClient(RESTConfig(protocol="v2")), InferenceGRPCClient(grpc)
    seen = {
        "rest": await observe(rest, lambda request: rest.infer(url, request, request.model_name), url),
        "grpc": await observe(rpc, rpc.infer),
    }
    await rpc._client_stub.RepositoryModelLoad(messages.RepositoryModelLoadRequest(model_name="by_sdk"))
    seen["loaded"] = [await rpc.is_model_ready("by_sdk")]
    await rpc._client_stub.RepositoryModelUnload(messages.RepositoryModelUnloadRequest(model_name="by_sdk"))
    seen["loaded"].append(await rpc.is_model_ready("by_sdk"))
    await rest.close()
    await rpc.close()
    print(json.dumps(seen, default=bytes.decode))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
