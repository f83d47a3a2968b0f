"""The Python twin of ./peer. protocol.go describes its commands."""

import argparse
import asyncio
import dataclasses
import gc
import json
import os
import random
import sys
import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt
import tensorduct as td

Words = npt.NDArray[np.uint64]
Command = dict[str, Any]

MARK_WORDS, MARGIN_WORDS, MOST_HELD = (2 << 30) // 8, 1024, 64
RAMP = np.arange(1 << 16, dtype=np.uint64)

parser = argparse.ArgumentParser()
parser.add_argument("--serve")
parser.add_argument("--wait", type=float, default=120)
flags = parser.parse_args()

lock = threading.RLock()
resumed = threading.Semaphore(0)
halted = threading.Event()
handles: dict[str, td.Model] = {}
held: deque[Callable[[], None]] = deque()  # each checks a tensor again, and keeps it alive until then
outcomes: Counter[str] = Counter()
began: dict[int, float] = {}  # each worker's call in flight


def die(why: str) -> NoReturn:
    print(why, file=sys.stderr, flush=True)
    os._exit(1)


def report(reply: dict[str, Any], error: td.Error | None = None) -> None:
    if error is not None:
        reply |= {"Code": error.code.value[0], "Error": str(error)}
    with lock:
        print(json.dumps(reply), flush=True)


def pause_if(here: bool) -> None:
    if here:
        report({"Event": "paused"})
        resumed.acquire()


def hold(check: Callable[[], None]) -> None:
    held.append(check)
    release(MOST_HELD)


def release(leave: int) -> None:
    with lock:
        while len(held) > leave:
            held.popleft()()


@dataclasses.dataclass
class Pattern:
    """An x, or the y of its response number k."""

    first: int
    words: int
    sparse: bool
    k: int | None = None

    def answer(self, k: int) -> "Pattern":
        return Pattern(self.first, self.words, self.sparse, k)

    def pieces(self) -> Iterator[tuple[slice, Words]]:
        spans = [(0, self.words)]
        if self.sparse:
            marks = [*range(0, self.words, MARK_WORDS), self.words]
            spans = [(max(at - MARGIN_WORDS, 0), min(at + MARGIN_WORDS, self.words)) for at in marks]
        for low, high in spans:
            for at in range(low, high, len(RAMP)):
                x = RAMP[: high - at] + np.uint64((self.first + at) % 2**64)
                yield slice(at, at + len(x)), x if self.k is None else ~x + np.uint64(self.k)

    def fill(self, data: Words, pause: bool) -> Words:
        if pause:
            dataclasses.replace(self, words=self.words // 2).fill(data, False)
            pause_if(True)
        for where, piece in self.pieces():
            data[where] = piece
        return data

    def check(self, name: str, data: Words) -> None:
        if data.shape != (self.words,) or any(data[at].tobytes() != piece.tobytes() for at, piece in self.pieces()):
            die(f"{name} is {data}, not {self}")


# The stub.


def begin(x: Words, call: td.Call) -> Pattern:
    pattern = Pattern(int(x[0]), len(x), "sparse" in call.params)
    pause_if(call.params.get("pause") == "handler")
    if "keep" in call.params:
        hold(lambda: pattern.check("a kept x", x))
    return pattern


def respond(x: Words, call: td.Call, pattern: Pattern, k: int) -> dict[str, Words]:
    y = call.empty(len(x), np.uint64)
    pattern.answer(k).fill(y, call.params.get("pause") == "output")
    pattern.check("x", x)  # last, so that a cancel has had time to free it wrongly
    return {"y": y, "same": x}


def echo(x: Words, call: td.Call) -> dict[str, Words]:
    return respond(x, call, begin(x, call), 0)


def stream(x: Words, call: td.Call) -> Iterator[dict[str, Words]]:
    pattern = begin(x, call)
    for k in range(int(call.params["count"])):
        yield respond(x, call, pattern, k)


def serve(name: str) -> None:
    spec = td.Spec("UINT64", [-1])
    declare = td.model(name=name, inputs={"x": spec}, outputs={"y": spec, "same": spec})
    declare(stream if name == "stream" else echo).serve()


# The backend.


def handle(name: str, seconds: float | None = None) -> td.Model:
    if name not in handles:
        if seconds:  # `wait` lasts as long as the handle does, so a deadline needs a handle of its own
            td.connect(name, wait=seconds).close()
        opened = td.connect(name, wait=flags.wait)
        if handles.setdefault(name, opened) is not opened:
            opened.close()
    return handles[name]


class Exchange:
    """One call, with the checks of its responses."""

    def __init__(self, c: Command, shared: bool) -> None:
        self.c, self.k = c, 0
        self.model = handle(c["Model"], c.get("Seconds"))
        self.pattern = Pattern(random.getrandbits(64), c["Words"], c.get("Sparse", False))
        self.count = max(c["Count"], 1) if self.model.decoupled else 1
        x = (self.model.empty if shared else np.empty)(c["Words"], np.uint64)
        params = {key.lower(): c[key] for key in ("Sparse", "Keep", "Pause") if c.get(key)}
        self.arguments: dict[str, Any] = {
            "inputs": {"x": self.pattern.fill(x, c.get("Pause") == "input")},
            "outputs": c["Want"],
            "params": params | ({"count": self.count} if self.model.decoupled else {}),
            "timeout": c.get("Seconds") or None,
            "donate": c.get("Donate", True),
        }

    def run(self) -> None:
        for response in self.model.stream(**self.__dict__.pop("arguments")):
            self.take(response)
        self.end()

    async def arun(self) -> None:
        async for response in self.model.astream(**self.arguments):
            self.take(response)
        self.end()

    def take(self, response: Mapping[str, Words]) -> None:
        pattern, k, want = self.pattern, self.k, self.c["Want"] or ["y", "same"]

        def check() -> None:
            if set(response) != set(want):
                die(f"a response has {list(response)}, not {want}")
            for name in want:
                (pattern.answer(k) if name == "y" else pattern).check(name, response[name])

        check()
        if self.c["Hold"]:
            hold(check)
        pause_if(self.c.get("Pause") == "stream" and k == 2)
        self.k += 1

    def end(self) -> None:
        if self.k != self.count:
            die(f"a call had {self.k} responses, not {self.count}")


async def flood(c: Command) -> None:
    await asyncio.gather(*(Exchange(c, shared=False).arun() for _ in range(c["Count"])))


def strike(dice: random.Random, model: str, loop: asyncio.AbstractEventLoop) -> str:
    """Makes one random call, and returns how it ended."""
    n, race, delay = dice.randrange(4000), dice.randrange(20), 1e-5 * 2 ** dice.randrange(10)
    c = {
        "Model": model,
        "Words": dice.randint(1, 16) * (32767 if n < 4 else 1023 if n < 80 else 128)
        if n < 800
        else dice.randint(1, 96),
        "Count": dice.randint(1, dice.randint(1, 24)),
        "Want": dice.choice([None, ["y"], ["same"]]),
        "Seconds": delay if race == 0 else 0,
        **{key: dice.random() < odds for key, odds in {"Hold": 0.02, "Keep": 0.02, "Donate": 0.5}.items()},
    }
    try:
        exchange = Exchange(c, shared=dice.random() < 0.5)
        if race == 1:
            loop.run_until_complete(asyncio.wait_for(exchange.arun(), delay))
        else:
            exchange.run()
    except asyncio.TimeoutError:
        return "Cancelled"
    except td.Error as error:
        if error.code.name == "DEADLINE_EXCEEDED" and race == 0:
            return "Expired"
        if error.code.name == "UNAVAILABLE" and "(pid " in str(error):
            return "Lost"
        die(f"{c} failed with {error.code.name}: {error}")
    return "Right"


def hammer(c: Command) -> None:
    def work(i: int, model: str) -> None:
        dice, loop = random.Random(c["Seed"] + i), asyncio.new_event_loop()
        while not halted.is_set():
            began[i] = time.monotonic()
            outcome = strike(dice, model, loop)
            with lock:
                outcomes[outcome] += 1
        began.pop(i, None)
        loop.close()

    for model in c["Models"]:
        handle(model)
    for worker in [start(work, *job) for job in enumerate(c["Models"])]:
        worker.join()


# Commands.


def tally() -> dict[str, Any]:
    with lock:
        now = time.monotonic()
        return {**outcomes, "OldestSeconds": now - min(list(began.values()), default=now)}


def census() -> dict[str, Any]:
    gc.collect()
    return {"Tasks": threading.active_count(), "Objects": sys.getallocatedblocks()}


def obey(c: Command) -> None:
    jobs: dict[str, Callable[[], object]] = {
        "call": lambda: Exchange(c, shared=not c["Seconds"]).run(),  # `empty` takes no deadline
        "flood": lambda: asyncio.run(flood(c)),
        "hammer": lambda: hammer(c),
        "halt": halted.set,
        "open": lambda: handle(c["Model"], c["Seconds"]),
        "close": lambda: handles.pop(c["Model"]).close() if c["Model"] in handles else None,
        "resume": resumed.release,
        "release": lambda: release(c["Count"]),
        "tally": tally,
        "census": census,
    }
    try:
        result = jobs[c["Op"]]()
    except td.Error as error:
        report({"ID": c["ID"]}, error)
    else:
        report({"ID": c["ID"]} | (result if isinstance(result, dict) else {}))


def start(target: Callable[..., None], *args: Any) -> threading.Thread:
    def run() -> None:
        try:
            target(*args)
        except BaseException:
            die(traceback.format_exc())

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def obey_all() -> None:
    for line in sys.stdin:
        start(obey, json.loads(line))


if flags.serve:
    start(obey_all)
    serve(flags.serve)
else:
    obey_all()
os._exit(0)  # the interpreter cannot finalize while a thread reads its input
