"""A stub's side of the control channel."""

import queue
import resource
import secrets
import threading
from collections import deque
from typing import Any

from ._call import Call
from ._control import FAILURES, Session, Sessions, as_error, message
from ._counters import ROW_ID, ROW_PID
from ._endpoint import Endpoint
from ._errors import Code, Error, number_of
from ._peer import Peer, log
from ._spec import Schema

# Enough for every link and its segments. A hard limit can be a billion, which some programs loop over.
_WANTED_DESCRIPTORS = 1 << 16


def _raise_descriptor_limit() -> None:
    """The usual soft limit, 1,024, is too low for as many links. Go programs raise theirs too."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _WANTED_DESCRIPTORS)), hard))


class Registration:
    """Offers an instance to one daemon after another, from a thread of its own, and obeys their commands."""

    def __init__(self, path: str, schema: Schema, endpoint: Endpoint, calls: deque[Call]) -> None:
        self.peers: dict[int, Peer] = {}
        self.refusal: Error | None = None
        self._schema = schema
        self._model = message("Model", **schema.message())
        self._endpoint = endpoint
        self._calls = calls
        self._sessions = Sessions(path, endpoint.counters.segment.fd)
        self._thread = threading.Thread(target=self._run, name="tensorduct control", daemon=True)
        self._notice = threading.Timer(1, self._log_waiting)
        self._notice.daemon = True

    def start(self) -> None:
        _raise_descriptor_limit()
        self._thread.start()
        self._notice.start()

    def stop(self) -> None:
        """Call it without the lock."""
        self._notice.cancel()
        self._sessions.stop()
        if self._thread.is_alive():
            self._thread.join()

    def _log_waiting(self) -> None:
        if failure := self._sessions.failure:
            log.warning("waiting: %s", failure)

    def _refuse(self, error: Error) -> None:
        with self._endpoint.lock:
            self.refusal = error
            self._endpoint.notify()

    def _run(self) -> None:
        instance = secrets.randbits(64) | 1
        for session in self._sessions.each(self._refuse):
            outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
            registration = {"instance_id": instance, "model": self._model, "counters_ticket": session.counters_ticket}
            outbox.put(message("StubMessage", registration=message("Registration", **registration)))
            try:
                for command in session.call("Register", iter(outbox.get, None)):
                    outbox.put(message("StubMessage", result=self._obey(session, command)))
            except FAILURES as failure:
                error = as_error(failure)
                if error.code in (Code.INVALID_ARGUMENT, Code.ALREADY_EXISTS):
                    self._refuse(error)
                    return
            finally:
                outbox.put(None)

    def _obey(self, session: Session, command: Any) -> Any:
        result = message("CommandResult", command_id=command.command_id)
        try:
            if command.HasField("accept_link"):
                result.id = self._accept_link(session, command.accept_link)
            elif command.HasField("add_plan"):
                result.id = self._add_plan(command.add_plan)
            else:
                raise Error(Code.UNIMPLEMENTED, "the stub does not know this command")
        except FAILURES as failure:
            error = as_error(failure)
            result.code, result.message = number_of(error), error.message
        return result

    def _accept_link(self, session: Session, command: Any) -> int:
        endpoint, ident = self._endpoint, secrets.randbits(64) | 1
        with endpoint.offer(session.claim(command.socket_ticket)) as link:
            link.accept()
        with endpoint.lock:
            link.counters[link.row + ROW_PID] = command.backend_pid
            link.counters[link.row + ROW_ID] = ident
            self.peers[ident] = Peer(
                endpoint, link, self._schema, command.backend_pid, self._calls, lambda: self.peers.pop(ident)
            )
            endpoint.add(link, self.peers[ident])
        return ident

    def _add_plan(self, command: Any) -> int:
        plan = self._schema.plan(command.plan.inputs, command.plan.outputs)
        with self._endpoint.lock:
            if command.link_id not in self.peers:
                raise Error(Code.NOT_FOUND, f"link {command.link_id:016x} is not open")
            return self.peers[command.link_id].add_plan(plan)
