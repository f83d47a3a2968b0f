"""A model's part in a trace. The daemon exports the spans: see internal/tracing."""

import contextlib
import json
import os
import time

from .._base.errors import Error
from . import daemon
from .arguments import Text

PARAMETER = "triton_trace"  # a W3C traceparent and, after a space, any tracestate


class InferenceTrace:
    def __init__(self, context: str = "") -> None:
        self._context = context  # empty if the request is not traced

    def get_context(self, mode: Text = "opentelemetry") -> str | None:
        """Returns JSON text with the W3C headers of the model's span, or None if the request is not traced."""
        if not self._context or mode not in ("opentelemetry", b"opentelemetry"):
            return None
        traceparent, _, tracestate = self._context.partition(" ")
        return json.dumps({"traceparent": traceparent} | ({"tracestate": tracestate} if tracestate else {}))


class Hop:
    """A traced call of another model."""

    def __init__(self, parent: str, model: str, version: str, request_id: str) -> None:
        span_id = slice(36, 52)  # after the version and the trace's id
        self.own = parent[: span_id.start] + os.urandom(8).hex() + parent[span_id.stop :]
        self._known = {"parent": parent, "own": self.own, "model": model, "version": version, "requestId": request_id}
        self._start_ns = time.time_ns()

    def end(self, failure: str) -> None:
        with contextlib.suppress(Error, OSError):  # a forked child has no way to the daemon
            daemon.notify("hop", **self._known, startNs=self._start_ns, endNs=time.time_ns(), error=failure)
