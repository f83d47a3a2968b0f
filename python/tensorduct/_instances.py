"""A backend's side of the control channel: links to a model's instances, and plans on them."""

import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from ._conn import Conn
from ._control import FAILURES, Session, Sessions, as_error, attempts, message
from ._counters import ROW_ID, ROW_PID
from ._endpoint import Endpoint
from ._errors import Code, Error
from ._link import MAX_CALLS
from ._spec import Plan, Schema

PATIENCE = 0.1  # seconds that a slow peer may hold up work that another instance could take
_OPEN_SECONDS = 10
_MAX_PREPARING = 16


def _start(target: Callable[..., None], *args: Any) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name="tensorduct control", daemon=True)
    thread.start()
    return thread


class Instances:
    """Keeps a link to each instance of a model, from threads of its own. The endpoint's lock guards it."""

    def __init__(self, name: str, path: str, endpoint: Endpoint) -> None:
        self.conns: list[Conn] = []  # that take calls
        self.opening = 0
        self.refusal: Error | None = None
        self._name = name
        self._endpoint = endpoint
        self._listed: set[int] | None = None  # None while the daemon is away
        self._keepers: set[int] = set()
        self._link_failure: Error | None = None
        self._latest: tuple[Any, Schema] | None = None
        self._request = message("WatchRequest", model=name)
        self._sessions = Sessions(path, endpoint.counters.segment.fd)
        self._thread = _start(self._watch)

    def stop(self) -> None:
        """Call it without the lock."""
        self._sessions.stop()
        self._thread.join(PATIENCE)  # it may be waiting for a daemon that is stopped, and then ends by itself

    def obstacle(self) -> str:
        """Says what a call is waiting for."""
        if self.saturated():
            return f"every instance of model {self._name!r} has {MAX_CALLS} calls in flight"
        if self._listed is None:
            return str(self._sessions.failure or f"the daemon has not answered about model {self._name!r}")
        if not self._listed:
            return f"model {self._name!r} has no running instance"
        return str(self._link_failure or f"no instance of model {self._name!r} has answered")

    def saturated(self) -> bool:
        return bool(self.conns) and all(len(conn.calls) == MAX_CALLS for conn in self.conns)

    def choose(self, schema: Schema, plan: Plan) -> Conn | None:
        """Returns the least busy link that can take a call now, and prepares the plan where it is lacking."""
        conns = self.conns
        for conn in conns if len(conns) == 1 else sorted(conns, key=Conn.load):
            if conn.schema is not schema or len(conn.calls) == MAX_CALLS or conn.link.error is not None:
                continue
            if plan in conn.plans:
                return conn
            if plan not in conn.preparing and len(conn.preparing) < _MAX_PREPARING:
                conn.preparing[plan] = time.monotonic()
                _start(self._prepare, conn, plan)
            # Once the plan is overdue, a busier instance that has it beats waiting.
            if self._listed is not None and time.monotonic() - conn.preparing.get(plan, 0) < PATIENCE:
                break
        return None

    def _refuse(self, error: Error) -> None:
        with self._endpoint.lock:
            self.refusal = error
            self._endpoint.notify()

    def _watch(self) -> None:
        for session in self._sessions.each(self._refuse):
            self._request.counters_ticket = session.counters_ticket
            try:
                for event in session.call("Watch", self._request):
                    self._list(set(event.instance_ids))
            except FAILURES as failure:
                if (error := as_error(failure)).code == Code.INVALID_ARGUMENT:
                    self._refuse(error)
            self._list(None)

    def _list(self, instances: set[int] | None) -> None:
        """An instance that drops off the list keeps its link: the daemon may only have restarted."""
        with self._endpoint.lock:
            self._listed = instances
            for instance in (instances or set()) - self._keepers:
                self._keepers.add(instance)
                self.opening += 1
                _start(self._keep_linked, instance)
            self._endpoint.poll()  # for the end of a link whose stub has left
            self._endpoint.notify()

    def _keep_linked(self, instance: int) -> None:
        first = True
        for _ in attempts(self._sessions.stopped):
            conn = None
            try:
                if session := self._sessions.current:
                    conn = self._open(session, instance)
            except FAILURES as failure:
                self._link_failure = Error(
                    Code.UNAVAILABLE, f"cannot link to model {self._name!r}: {as_error(failure)}"
                )
            with self._endpoint.lock:
                self.opening -= first
                first = False
                self._endpoint.notify()
            if conn is not None:
                conn.ended.wait()
                self._link_failure = conn.cause
            with self._endpoint.lock:
                if instance not in (self._listed or ()):
                    self._keepers.remove(instance)
                    return

    def _open(self, session: Session, instance: int) -> Conn:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs, self._endpoint.offer(ours) as link:
            ticket = session.deposit(theirs.fileno())
            theirs.close()  # or the stub's death would not show
            answer = session.call(
                "OpenLink", message("OpenLinkRequest", instance_id=instance, socket_ticket=ticket), _OPEN_SECONDS
            )
            link.accept()
            schema = Schema.from_message(answer.model)
        with self._endpoint.lock:
            if self._latest is None or self._latest[0] != answer.model:  # instances that agree share one schema
                self._latest = answer.model, schema
            link.counters[link.row + ROW_PID] = answer.stub_pid
            link.counters[link.row + ROW_ID] = answer.link_id
            conn = Conn(link, self._latest[1], instance, answer.link_id, answer.stub_pid, self.conns.remove)
            self.conns.append(conn)
            self._link_failure = None
            self._endpoint.add(link, conn)
        return conn

    def _prepare(self, conn: Conn, plan: Plan) -> None:
        """Outlives the call that wanted the plan, so that no id goes astray, and waits as long as the link lasts."""
        names = message("Plan", inputs=sorted(plan.inputs), outputs=sorted(plan.outputs))
        request = message("PreparePlanRequest", instance_id=conn.instance, link_id=conn.ident, plan=names)
        for _ in attempts(conn.ended):
            session = self._sessions.current
            try:
                ident = session.call("PreparePlan", request).plan_id if session else 0
            except FAILURES as failure:
                # A daemon that has just restarted does not know the instance yet.
                ident = 0 if as_error(failure).code in (Code.UNAVAILABLE, Code.CANCELLED) else None
            if ident != 0:
                with self._endpoint.lock:
                    if ident is None:
                        conn.retire()
                    else:
                        conn.add_plan(plan, ident)
                    self._endpoint.notify()
                return
