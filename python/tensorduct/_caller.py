"""The steps of a backend's call: choosing an instance, sending, and waiting."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from types import MappingProxyType
from typing import Any

from . import _extensions, _fork
from ._buffers import Buffer
from ._conn import Conn, Pending, Response
from ._counters import COPIED
from ._encode import MAX_LAYOUTS, Encoder, Part, join, payload_of
from ._endpoint import Endpoint
from ._errors import Code, Error, WouldBlock, invalid
from ._express import express
from ._extensions import Param
from ._heap import Heap
from ._instances import PATIENCE, Instances
from ._link import Feature
from ._ownership import Promise, give_up
from ._spec import Plan, Schema


class Request:
    until: float | None = None  # its deadline, on the monotonic clock
    blocked_since: float | None = None
    extensions = b""
    promises: Mapping[str, Promise] = MappingProxyType({})  # by input
    overdraws = False  # it copies arrays that may themselves be what fills the budget

    def __init__(
        self,
        inputs: Mapping[str, Any],
        outputs: Collection[str] | None,
        params: Mapping[str, Param] | None,
        ident: str,
        timeout: float | None,
        donate: bool,
        single: bool,
    ) -> None:
        if isinstance(outputs, str):
            raise invalid(f"outputs must be a list of names, such as [{outputs!r}]")
        self.inputs = inputs
        self.outputs = () if outputs is None else tuple(outputs)
        self.donate = donate
        self.single = single
        if timeout is not None:
            timeout = min(timeout, 1e9)
            self.until = time.monotonic() + timeout
            self.extensions = _extensions.encode(params, ident, time.time_ns() + int(timeout * 1e9))
        elif params or ident:
            self.extensions = _extensions.encode(params, ident, 0)

    def promise(self, name: str) -> Promise:
        return self.promises.get(name, Promise.UNCHANGED)


class _Dialect:
    """What calls need of one version of the model's metadata."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.encoder = Encoder(schema.inputs)
        self.plans: dict[tuple[tuple[str, ...], tuple[str, ...]], Plan] = {}

    def plan(self, request: Request) -> Plan:
        key = tuple(request.inputs), request.outputs
        plan = self.plans.get(key)
        if plan is None:
            if len(self.plans) == MAX_LAYOUTS:
                self.plans.clear()
            plan = self.plans[key] = self.schema.plan(*key)
        if request.single and self.schema.decoupled:
            raise Error(Code.FAILED_PRECONDITION, f"model {self.schema.name!r} is decoupled: use stream or astream")
        return plan


class Caller:
    """Its public methods are called without the endpoint's lock."""

    def __init__(self, name: str, path: str, budget: int | None, wait: float, error_responses: bool) -> None:
        self._name = name
        self._wait = wait
        self._closing = False
        features = Feature.URGE | Feature.COPIES_KEPT_INPUTS
        if error_responses:
            features |= Feature.ERROR_RESPONSES
        self.endpoint = endpoint = Endpoint("backend", budget, features=features)
        self.heap = Heap(endpoint.memory.budget)  # one for all instances, so that the choice can follow the writing
        self._instances = instances = Instances(name, path, endpoint)
        try:
            with endpoint.lock:
                if not endpoint.wait(lambda: instances.conns or instances.refusal, time.monotonic() + wait, spin=False):
                    raise Error(Code.UNAVAILABLE, f"gave up after {wait:g} s: {instances.obstacle()}")
                if instances.refusal:
                    raise instances.refusal
                self._dialect = _Dialect(instances.conns[-1].schema)
                # Give every instance a moment to link, so that the first call has a choice.
                endpoint.wait(lambda: not instances.opening, time.monotonic() + PATIENCE, spin=False)
        except BaseException:
            self.close()
            raise

    @property
    def schema(self) -> Schema:
        conns = self._instances.conns[-1:]
        return conns[0].schema if conns else self._dialect.schema

    def close(self) -> None:
        with self.endpoint.lock:
            if self._closing or self.endpoint.closed:
                return
            self._closing = True
            self.heap.close()
        self._instances.stop()
        self.endpoint.close(self._closed())

    def _closed(self) -> Error:
        _fork.check_usable()
        return Error(Code.FAILED_PRECONDITION, f"the handle on model {self._name!r} is closed")

    def alloc(self, size: int, holding: int) -> tuple[Buffer, int]:
        return self.endpoint.memory.alloc(self.heap, size, time.monotonic() + self._wait, holding)

    def submit(self, request: Request, block: bool = True) -> Pending:
        """Sends a call. Without `block`, it raises `WouldBlock` in place of any wait."""
        endpoint, instances = self.endpoint, self._instances
        while True:
            conns = instances.conns[-1:]
            if not (block and conns and conns[0].schema is self._dialect.schema):
                # Look before copying: the metadata may have changed, or the copy be in vain.
                with endpoint.lock:
                    self._await_conn(request, None, block)
            dialect = self._dialect
            plan = dialect.plan(request)
            parts = self._encode(dialect.encoder, request, block)
            with endpoint.lock:
                conn = instances.choose(dialect.schema, plan) if not endpoint.closed else None
                conn = conn or self._await_conn(request, dialect, block)
                if conn is not None:
                    return self._send(conn, request, plan, parts)

    def submit_usual(self, request: Request) -> Pending | None:
        """Is `submit` through the C shortcuts, if they take the call. It never waits for an instance or for room.

        It is for a request whose inputs are all promised to stay unchanged.
        """
        endpoint, dialect, inputs = self.endpoint, self._dialect, request.inputs
        plan = dialect.plans.get((tuple(inputs), request.outputs))
        if not (express and plan) or endpoint.closed or dialect.schema.decoupled:
            return None
        if not (parts := express.encode(dialect.encoder, inputs, endpoint, self.heap)):
            return None
        with endpoint.lock:
            conns = self._instances.conns
            if not conns or conns[-1].schema is not dialect.schema:
                return None
            alone = len(conns) == 1 and conns[0].link.error is None
            conn = conns[0] if alone else self._instances.choose(dialect.schema, plan)
            donated = inputs if request.donate else False
            return express.call(conn, plan, parts, request.extensions, donated) if conn else None

    def _encode(self, encoder: Encoder, request: Request, block: bool) -> list[Part]:
        def alloc(size: int, holding: int) -> tuple[Buffer, int]:
            until = (request.until or time.monotonic() + self._wait) if block else None
            return self.endpoint.memory.alloc(self.heap, size, until, holding, request.overdraws)

        parts: list[Part] = []
        for name, value in request.inputs.items():
            encoder.add(parts, name, value, alloc, request.promise(name))
        return parts

    def _send(self, conn: Conn, request: Request, plan: Plan, parts: list[Any]) -> Pending:
        if len(parts) == 1 and type(parts[0]) is bytes:
            return conn.send(plan, 1, parts[0] + request.extensions, payload_of(parts[0]))
        if request.donate:
            give_up(request.inputs)
        body, copied = join(parts, request.extensions, conn.link)
        conn.link.counters[COPIED] += copied
        return conn.send(plan, len(parts), body, sum(map(payload_of, parts)))

    def _await_conn(self, request: Request, dialect: _Dialect | None, block: bool) -> Conn | None:
        """Returns a link that can take the call, or None if the metadata is no longer `dialect`."""
        endpoint, instances = self.endpoint, self._instances

        def choose() -> Conn | None:
            if endpoint.closed:
                raise self._closed()
            if instances.conns and instances.conns[-1].schema is not self._dialect.schema:
                self._dialect = _Dialect(instances.conns[-1].schema)
            return instances.choose(self._dialect.schema, self._dialect.plan(request)) if instances.conns else None

        while (conn := choose()) is None:
            reason = Error(Code.UNAVAILABLE, instances.obstacle())
            if not block:
                raise WouldBlock(reason)
            self.check_patience(request, reason, locked=True)
            endpoint.wait(choose, min(time.monotonic() + PATIENCE, request.until or float("inf")), spin=False)
        return conn if dialect is self._dialect else None

    def check_patience(self, request: Request, reason: Error, locked: bool = False) -> None:
        """Raises if a call that cannot be sent yet has waited long enough."""
        now = time.monotonic()
        with contextlib.nullcontext() if locked else self.endpoint.lock:
            self.endpoint.poll()
            if request.blocked_since is None or self._instances.saturated():  # the model is there, only busy
                request.blocked_since = now
        if request.until is not None and now >= request.until:
            raise Error(Code.DEADLINE_EXCEEDED, f"the call timed out: {reason}")
        if request.until is None and now - request.blocked_since > self._wait:
            raise Error(reason.code, f"gave up after {self._wait:g} s: {reason}")

    def next(self, pending: Pending, request: Request) -> Response | None:
        """Returns the next response, or None after the last. Any exception cancels the call."""
        with self.endpoint.lock:
            try:
                if self.endpoint.wait(pending.ready, request.until):
                    return pending.take()
                raise Error(Code.DEADLINE_EXCEEDED, "the call timed out")
            except BaseException:
                pending.cancel()
                raise

    def cancel(self, pending: Pending, failure: Error | None = None) -> None:
        """A finalizer may call it. With a failure, a thread that waits for the call gets that."""
        self.endpoint.later(pending.cancel, failure)
        if failure is not None:
            self.endpoint.later(self.endpoint.notify)

    def linked(self) -> bool:
        return bool(self._instances.conns)

    def copies_kept_inputs(self) -> bool:
        """Reports whether every instance is known to have stopped reading a shared input by its final reply."""
        conns = self._instances.conns[:]
        return bool(conns) and all(Feature.COPIES_KEPT_INPUTS in conn.link.features for conn in conns)

    @contextlib.contextmanager
    def watching(self, pending: Pending, wake: Callable[[], None]) -> Iterator[bool]:
        """Yields whether the call is ready. If not, `wake` is called when it is. Any exception cancels the call."""
        endpoint = self.endpoint
        with endpoint.lock:
            pending.waker = wake
            endpoint.unattended += 1
            if not (ready := bool(pending.ready())):
                endpoint.attend()
        try:
            yield ready
        except BaseException:
            self.cancel(pending)
            raise
        finally:
            endpoint.later(self._unwatch, pending, wake)

    def _unwatch(self, pending: Pending, wake: Callable[[], None]) -> None:
        if pending.waker is wake:
            pending.waker = None
        self.endpoint.unattended -= 1
