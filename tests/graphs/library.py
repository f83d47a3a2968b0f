"""Makes a program's calls with the Python package."""

import asyncio
import threading

import numpy as np
import tensorduct as td
from machine import encode_inputs, flat, output_names

TIMEOUT_SECONDS = 60  # a call that takes this long has stalled


class Handles:
    """One handle for each model, for any number of threads."""

    def __init__(self, socket=None):
        self.socket, self.models, self.lock = socket, {}, threading.Lock()

    def __getitem__(self, name):
        with self.lock:
            if name not in self.models:
                self.models[name] = td.connect(name, socket=self.socket)
            return self.models[name]

    def close(self):
        for model in self.models.values():
            model.close()


async def in_loop(function, *args, **options):
    return function(*args, **options)


async def collect(responses):
    return [response async for response in responses]


class Library:
    """A machine's host, for one thread. `call` is the call that it serves, if it is a model's."""

    def __init__(self, handles, call=None):
        self.handles, self.call, self.loop = handles, call, None

    def close(self):
        if self.loop is not None:
            self.loop.close()

    def wait(self, awaitable):
        if self.loop is None:
            self.loop = asyncio.new_event_loop()
        return self.loop.run_until_complete(awaitable)

    def empty(self, step, length):
        """`shared` names the model in whose handle to allocate, or is "caller" for an output."""
        owner = self.call if step["shared"] == "caller" else self.handles[step["shared"]]
        return owner.empty(length, np.dtype(np.uint32))

    def start(self, step, arrays):
        model, names = self.handles[step["model"]], output_names(step["wanted"])
        arguments = encode_inputs(step, arrays), names
        options = {"donate": step["donate"], "timeout": TIMEOUT_SECONDS}
        match step["how"]:
            case "call":
                return names, [model.call(*arguments, **options)]
            case "acall":
                return names, [self.wait(model.acall(*arguments, **options))]
            case "stream":
                return names, model.stream(*arguments, **options)
            case "astream":
                return names, self.wait(in_loop(model.astream, *arguments, **options))

    def finish(self, started):
        names, responses = started
        if hasattr(responses, "__aiter__"):
            responses = self.wait(collect(responses))
        return [[flat(response[name]) for name in names] for response in responses]
