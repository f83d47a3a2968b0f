"""HTTP and gRPC exchanges, with replies as plain data that leaves out error wording."""

import contextlib
import gzip
import json
import zlib
from http.client import HTTPConnection
from typing import Any

import grpc
from google.protobuf import json_format
from tritonclient.grpc import service_pb2  # type: ignore[import-not-found]

from .servers import Server

Answer = dict[str, Any]  # always has "status": an HTTP code, or the name of a gRPC code
HEADER_LENGTH = "Inference-Header-Content-Length"
TIMEOUT = 60


def succeeded(answer: Answer) -> bool:
    return answer["status"] in (200, "OK")


def http(server: Server, route: str, body: Any = b"", headers: dict[str, str] | None = None) -> Answer:
    """Sends bytes or JSON to a route such as "GET /v2". A binary reply's tensors are left in "tail"."""
    with contextlib.closing(HTTPConnection(server.address("http"), timeout=TIMEOUT)) as connection:
        method, path = route.split()
        connection.request(method, path, body if isinstance(body, bytes) else json.dumps(body).encode(), headers or {})
        response = connection.getresponse()
        data = response.read()
    answer: Answer = {"status": response.status}
    if not succeeded(answer):
        return answer | {"#error": data.decode(errors="replace"), "explained": data.startswith(b'{"error":')}
    if encoding := response.getheader("Content-Encoding"):
        answer["encoding"], data = encoding, gzip.decompress(data) if encoding == "gzip" else zlib.decompress(data)
    length = int(response.getheader(HEADER_LENGTH, len(data)))
    if length:
        answer["body"] = json.loads(data[:length].decode(errors="surrogateescape"))
    if data[length:]:
        answer["tail"] = data[length:]
    return answer


def rpc(server: Server, method: str, *requests: Any, **options: Any) -> tuple[Answer, list[Any]]:
    """Calls a method, unary or not, and returns its status and replies."""
    parse = getattr(service_pb2, method + "Response").FromString
    replies = []
    with grpc.insecure_channel(server.address("grpc"), [("grpc.enable_http_proxy", 0)]) as channel:
        call: Any = channel.stream_stream(f"/inference.GRPCInferenceService/{method}")
        try:
            for reply in call((request.SerializeToString() for request in requests), timeout=TIMEOUT, **options):
                replies.append(parse(reply))
        except grpc.RpcError as error:
            return {"status": error.code().name, "#error": error.details()}, replies
    return {"status": "OK"}, replies


def message(kind: str, **fields: Any) -> Any:
    return getattr(service_pb2, kind)(**fields)


def unary(server: Server, method: str, **fields: Any) -> Answer:
    answer, replies = rpc(server, method, message(method + "Request", **fields))
    return answer | ({"body": plain(replies[0])} if replies else {})


def plain(reply: Any) -> dict[str, Any]:
    return json_format.MessageToDict(reply, preserving_proto_field_name=True)
