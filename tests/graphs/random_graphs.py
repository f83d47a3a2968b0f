"""Makes up a repository from a seed, and graphs that do with their tensors whatever each API allows."""

import random
from dataclasses import dataclass, field

from machine import MAX_TENSORS, is_batching
from repository import Ensemble, Model, Step

# Sizes in bytes at which a tensor starts to travel another way, and how often a graph is about each.
THRESHOLDS = {
    512: 4,  # rides in its record
    4 << 10: 4,  # a page
    16 << 10: 1,  # a gRPC frame; and all that one record takes inline, which wide calls test
    32 << 10: 2,  # from which a gRPC reply goes in pieces
    256 << 10: 4,  # a private copy, or a copy-on-write mapping
    1 << 20: 1,  # a BLS iterator keeps its responses
    2 << 20: 1,  # made in shared memory by the allocator, once a few calls have been alike
}
ALLOCATOR_BYTES = 2 << 20
INLINE_ELEMENTS = 512 // 4
ENSEMBLES = 12
MAX_LEAVES = 5
CLIENT = Model("client", "client", "client", rank=-1)
COMPILED_WAYS = ["share", "share", "share", "copy", "copy", "alloc", "swapped"]


def random_models(seed):
    rng = random.Random(f"models {seed}")
    python = [
        Model("plain", "triton", "Plain"),
        Model("batch", "triton", "Plain"),
        Model("read_only", "triton", "Plain", read_only=True),
        Model("async", "triton", "Async"),
        Model(rng.choice(["stream", "batch_stream"]), "triton", rng.choice(["Stream", "ThreadStream"])),
        Model("async_stream", "triton", "AsyncStream"),
        Model("function", "function", "function"),
        Model("generator", "function", "generator"),
    ]
    rng.choice(python[2:]).instances = 2
    for rank, model in enumerate(rng.sample(python, len(python))):
        model.rank = rank
    models = [*python, Model("go", "go", "unary"), Model("go_stream", "go", "stream", instances=2)]
    models += [Model("c", "c", "unary", instances=2), Model("c_stream", "c", "stream")]
    for number in range(ENSEMBLES):
        # Batches are where one tensor most easily gets two owners, so a third of the ensembles start with one.
        first = python[1] if number % 3 == 0 else rng.choice(models)
        models.append(random_ensemble(rng, f"ensemble{number}", models, first))
    return models


def random_ensemble(rng, name, models, model):
    ensemble = Ensemble(name, rng.randint(1, 2))
    tensors = [f"x{index}" for index in range(ensemble.inputs)]
    unused = list(tensors)
    streamed = []  # the tensors that are made for each response of the decoupled step
    for _ in range(rng.randint(2, 3)):
        count = model.inputs if isinstance(model, Ensemble) else rng.randint(1, 3)
        inputs = [unused.pop(0) if unused and rng.random() < 0.8 else rng.choice(tensors) for _ in range(count)]
        count = len(model.outputs) if isinstance(model, Ensemble) else rng.randint(1, 2)
        outputs = [f"t{len(tensors) + index}" for index in range(count)]
        ensemble.steps.append(Step(model, inputs, outputs))
        if model.decoupled or set(inputs) & set(streamed):
            streamed += outputs
        tensors += outputs
        unused = [tensor for tensor in unused if tensor not in inputs] + outputs
        room = MAX_LEAVES - len(ensemble.leaves)
        fitting = [m for m in models if len(m.leaves) <= room and not (m.decoupled and ensemble.decoupled)]
        if not fitting:
            break
        model = rng.choice(fitting)
    # Outputs that are made once would come in a response of their own, in no fixed order.
    candidates = streamed or tensors[ensemble.inputs :]
    ensemble.outputs = [tensor for tensor in candidates if tensor in unused or rng.random() < 0.3] or candidates[-1:]
    used = {tensor for step in ensemble.steps for tensor in step.inputs}
    if not all(f"x{index}" in used for index in range(ensemble.inputs)):
        return random_ensemble(rng, name, models, ensemble.steps[0].model)
    return ensemble


@dataclass
class Graph:
    number: int
    program: list  # the client's
    callers: int  # which run it at once
    repeats: int  # by each, one after another
    new_handles: bool  # are opened for it, and closed afterwards


def random_graph(seed, number, models, thresholds):
    rng = random.Random(f"graph {seed} {number}")
    [threshold] = rng.choices(list(thresholds), list(thresholds.values()))
    choices = Choices(rng, models, number, threshold, calls_left=rng.choice([1, 2, 2, 3, 3, 4]))
    program = Writer(choices, CLIENT, CLIENT.rank, inputs=0).write(outputs=rng.randint(1, 2), responses=1)
    if threshold == ALLOCATOR_BYTES:
        # The allocator learns for each link, and grows more wary with each wrong guess.
        return Graph(number, program, callers=1, repeats=6, new_handles=True)
    callers = 6 if any(is_batching(model.name) for model in choices.used) else rng.choice([1, 2, 4])
    return Graph(number, program, callers, rng.choice([1, 2]), new_handles=rng.random() < 0.1)


@dataclass
class Choices:
    """What the programs of one graph share."""

    rng: random.Random
    models: list
    number: int
    threshold: int
    calls_left: int
    used: list = field(default_factory=list)  # the model of each program so far
    habits: dict = field(default_factory=dict)

    def habit(self, name):
        """Each graph does a thing seldom or nearly always: a fault needs several to meet, which even odds make rare."""
        if name not in self.habits:
            self.habits[name] = self.rng.choice([0.1, 0.9])
        return self.chance(self.habits[name])

    def chance(self, probability):
        return self.rng.random() < probability

    def length(self):
        threshold = self.threshold
        if self.chance(0.25):
            threshold = self.rng.choice([size for size in THRESHOLDS if size <= threshold])
        return threshold // 4 + self.rng.choice([-1, 0, 1, 1, self.rng.randint(-127, 1200)])

    def writer(self, model, rank, inputs):
        return Writer(self, model, rank, inputs)

    def programs(self, model, rank, inputs, outputs):
        """Returns the programs for one call of a model, and the number of its responses."""
        if not isinstance(model, Ensemble):
            responses = self.rng.randint(1, 3) if model.decoupled else 1
            self.used.append(model)
            writer = self.writer(model, rank if model.is_compiled else model.rank, inputs)
            return [writer.write(outputs, responses)], responses
        programs, responses = [], 1
        for step in model.steps:
            own_programs, own_responses = self.programs(step.model, rank, len(step.inputs), len(step.outputs))
            programs += own_programs
            responses *= own_responses
        return programs, responses


class Writer:
    """Writes one program. Registers that are views of one another form a family, named after the first of them."""

    def __init__(self, choices, model, rank, inputs):
        self.choices, self.rng = choices, choices.rng
        self.chance, self.habit = choices.chance, choices.habit
        self.model, self.rank = model, rank
        self.steps = []
        self.families = {register: register for register in range(inputs)}  # of the registers in use
        self.registers = inputs
        self.received = set(range(inputs))
        self.frozen = set(range(inputs)) if model.read_only else set()  # the families that must not be written
        self.ordinary = set()  # the families in ordinary memory, which every call copies as it starts
        self.unfinished = []

    def write(self, outputs, responses):
        if self.model.is_compiled and self.habit("reverse"):
            self.add("reverse")
        if self.model.is_compiled and self.chance(0.15):
            self.add("take")
        if self.model is CLIENT or self.habit("call at once"):
            self.start()
        self.work_in_place(sorted(self.received))
        for _ in range(responses - 1):
            self.act()
            self.send(self.outputs(outputs), drop=[r for r in list(self.families)[1:] if self.chance(0.2)])
            if self.habit("write after sending"):
                self.change(self.steps[-1]["outputs"][0])
        self.act()
        while self.unfinished:
            self.finish()
        last = self.outputs(outputs)
        if self.model is CLIENT:
            last = list(self.families)
        kept = list({self.pick() for _ in range(2)}) if self.habit("keep") else []
        self.send(last, drop=[register for register in self.families if register not in kept])
        if kept:
            scribble = self.chance(0.5) and all(map(self.is_writable, kept))
            self.add("keep", registers=kept, scribble=scribble, graph=self.choices.number)
        return self.steps

    def act(self):
        actions = {self.new: 1, self.mix: 2, self.slice: 2, self.change: 5, self.start: 4, self.finish: 1}
        for action in self.rng.choices(list(actions), list(actions.values()), k=self.rng.randint(0, 3)):
            action()

    def add(self, op, **fields):
        self.steps.append({"op": op, **fields})

    def register(self, family=None):
        self.families[self.registers] = self.registers if family is None else family
        self.registers += 1
        return self.registers - 1

    def pick(self):
        received = [register for register in self.families if register in self.received]
        if received and self.habit("prefer what was received"):
            return self.rng.choice(received)
        return self.rng.choice(list(self.families)) if self.families else self.new()

    def forget(self, registers):
        for register in registers:
            del self.families[register]

    def is_writable(self, register):
        return register in self.families and self.owns({self.families[register]})

    def owns(self, families):
        """Reports whether the program may write to these families, or give them away."""
        return not families & self.frozen

    def place(self, register, callee=None):
        """Picks the memory for a new array: see Library.empty."""
        if callee and self.model.api in ("function", "client") and self.chance(0.75):
            return callee.name
        if self.model.api == "function" and self.chance(0.6):
            return "caller"
        self.ordinary.add(register)
        return ""

    def new(self, callee=None):
        into, salt = self.register(), self.rng.randrange(1 << 30)
        self.add("new", into=into, length=self.choices.length(), salt=salt, shared=self.place(into, callee))
        return into

    def mix(self, others=None):
        source, others = self.pick(), others or [self.pick()]
        into = self.register()
        self.add("mix", into=into, of=source, others=others, times=1, shared=self.place(into))
        return into

    def slice(self, length=None):
        source = self.pick()
        start = self.rng.choice([0, 0, 1, 2, 1024, self.rng.randrange(100)])
        stride = self.rng.choice([1, 1, 1, 1, 1, 2, -1]) if not self.model.is_compiled and length is None else 1
        into = self.register(self.families[source])
        self.add("slice", into=into, of=source, start=start, length=length or self.choices.length(), stride=stride)
        return into

    def change(self, register=None):
        register = self.pick() if register is None else register
        if self.is_writable(register):
            place = {"at": self.rng.randrange(1 << 20)} if self.chance(0.2) else {}
            self.add("write", of=register, salt=self.rng.randrange(1 << 30), **place)

    def work_in_place(self, registers):
        if self.habit("work in place"):
            for register in registers[:4]:
                self.change(register)

    def outputs(self, count):
        if count > 8:
            return [self.slice(INLINE_ELEMENTS) for _ in range(count)]
        outputs = [self.pick() for _ in range(count + self.chance(0.1))]  # one more is not requested
        if self.chance(0.3):  # so that a wrong tensor shows even if it is not passed on
            outputs[self.rng.randrange(count)] = self.mix(others=list(self.families))
        if self.choices.threshold == ALLOCATOR_BYTES and self.chance(0.5):
            outputs[0] = self.mix()
        return outputs

    def ways(self, registers):
        return {"ways": [self.rng.choice(COMPILED_WAYS) for _ in registers]} if self.model.is_compiled else {}

    def send(self, outputs, drop):
        self.add("send", outputs=outputs, drop=drop, recall=self.chance(0.3), **self.ways(outputs))
        self.forget(drop)

    def how(self, callee):
        if self.model.is_compiled:
            return "submit"
        if self.model.api == "triton":
            waiting = "async_exec" if self.model.code.startswith("Async") and self.chance(0.8) else "exec"
            return f"{waiting} decoupled" if callee.decoupled or self.habit("stream") else waiting
        streams, single = ["stream", "astream"], ["call", "call", "call", "acall"]
        if self.model is CLIENT and self.habit("use the doors"):
            streams, single = ["grpc_stream"], ["http", "grpc", "region", "region"]
        return self.rng.choice(streams if callee.decoupled or self.chance(0.2) else single)

    def inputs(self, callee):
        if not isinstance(callee, Ensemble) and self.chance(0.04):
            return [self.slice(INLINE_ELEMENTS) for _ in range(self.rng.randint(31, MAX_TENSORS))]
        count = callee.inputs if isinstance(callee, Ensemble) else self.rng.randint(1, 3)
        fresh = 0.6 if self.model is CLIENT else 0.2
        return [self.new(callee) if self.chance(fresh) or not self.families else self.pick() for _ in range(count)]

    def appeal(self, callee):
        """Batching and compiled models are few, but have their own rules. Those of a low rank can call many others."""
        if isinstance(callee, Ensemble):
            return 2 if self.model is CLIENT else 1
        if is_batching(callee.name) or callee.is_compiled:
            return 5
        if self.choices.threshold == ALLOCATOR_BYTES and callee.code == "Plain":
            return 15  # only such a model's outputs are made by the allocator
        return 3 if self.model is CLIENT and callee.rank < 4 else 2

    def start(self):
        if not self.choices.calls_left:
            return
        self.choices.calls_left -= 1
        callees = [model for model in self.choices.models if model.rank > self.rank]
        [callee] = self.rng.choices(callees, list(map(self.appeal, callees)))
        how, inputs = self.how(callee), self.inputs(callee)
        if isinstance(callee, Ensemble):
            wanted = self.rng.choice([len(callee.outputs), self.rng.randint(1, len(callee.outputs))])
        else:
            wanted = len(inputs) if len(inputs) > 8 else self.rng.randint(1, 3)
        earlier = len(self.choices.used)
        programs, responses = self.choices.programs(callee, self.rank, len(inputs), wanted)

        call = len(self.steps)
        families = {self.families[register] for register in inputs}
        uses_package = how in ("call", "acall", "stream", "astream")
        donate = (uses_package or how == "submit") and self.owns(families) and self.habit("donate")
        drop = [register for register, family in self.families.items() if family in families and donate]
        if how in ("call", "acall") and any(model.api == "go" for model in self.choices.used[earlier:]):
            self.frozen |= families - self.ordinary  # a Go model may keep such an array, or pass it through

        options = self.ways(inputs)
        if how == "region":
            options = {"offset": self.rng.choice([0, 0, 4, 4096, 2]), "overlap": self.chance(0.2)}
        options |= {"model": callee.name, "how": how, "inputs": inputs, "wanted": wanted, "donate": donate}
        self.add("start", call=call, programs=programs, drop=drop, **options)
        self.forget(drop)
        self.unfinished.append((call, wanted * responses))
        if self.chance(0.5):
            self.finish()
        if self.habit("write after sending"):
            self.change(self.rng.choice(inputs))

    def finish(self):
        if self.unfinished:
            call, count = self.unfinished.pop(self.rng.randrange(len(self.unfinished)))
            into = [self.register() for _ in range(count)]
            self.received.update(into)
            may_be_read_only = self.model.api in ("function", "client")
            writable = may_be_read_only and self.chance(0.6)
            if may_be_read_only and not writable:
                self.frozen.update(into)
            self.add("finish", call=call, into=into, writable=writable)
            self.work_in_place(into)
