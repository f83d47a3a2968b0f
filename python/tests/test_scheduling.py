"""A Triton model's queue, as its config asks for it, over several instances."""

import pytest
from conftest import eventually, fails
from repositories import VECTORS

# A call with "do" keeps its instance until that file exists. Each response says when its call ran.
GATED = """
def execute(self, requests):
    ran = time.monotonic_ns()
    while asked(requests[0]) and not os.path.exists(asked(requests[0])):
        time.sleep(0.002)
    return [reply({"ran": ran, "batch": len(requests), "pid": os.getpid()}) for _ in requests]
"""
X = {"x": [[1]]}


@pytest.fixture
def serve(repository):
    def serve(batching, instances=2, rows=1):
        group = f"instance_group {{ count: {instances} kind: KIND_CPU }}"
        repository.add("m", GATED, f"{VECTORS} {group} max_batch_size: {rows} dynamic_batching {{ {batching} }}")
        model = repository.serve("m")
        eventually(lambda: len(repository.world.status()["backends"][0]["links"]) == instances)
        return model

    return serve


@pytest.fixture
def occupy(world, tmp_path):
    def occupy(model, name):
        """Keeps one more instance busy, and returns the function that frees it."""

        def busy():
            return sum(instance["in_flight"] for instance in world.instances())

        before, gate = busy(), tmp_path / name
        stream = model.stream(X, params={"do": str(gate)})
        world.cleanup.callback(gate.touch)
        eventually(lambda: busy() == before + 1)
        return lambda: (gate.touch(), next(stream))

    return occupy


def order_of(streams):
    ran = {name: next(stream).params["ran"] for name, stream in streams.items()}
    return sorted(ran, key=ran.get)


def test_no_call_waits_while_an_instance_is_free(serve, occupy):
    model = serve("")
    occupy(model, "long")
    streams = [model.stream(X) for _ in range(6)]
    assert len({next(stream).params["pid"] for stream in streams}) == 1


def test_a_batch_forms_across_instances(serve):
    model = serve("max_queue_delay_microseconds: 600000000", instances=3, rows=8)
    for _ in range(3):
        streams = [model.stream(X) for _ in range(8)]
        assert [next(stream).params["batch"] for stream in streams] == [8] * 8


def test_priority_levels_and_their_policies(serve, occupy):
    model = serve("""
        priority_levels: 3 default_priority_level: 2
        default_queue_policy { max_queue_size: 2 }
        priority_queue_policy { key: 3 value { allow_timeout_override: true default_timeout_microseconds: 100000000 } }
    """)
    free, _ = occupy(model, "first"), occupy(model, "second")
    levels = {"low": 3, "usual": 0, "beyond": 9, "urgent": 1}
    streams = {name: model.stream(X, params={"priority": level}) for name, level in levels.items()}
    with fails("UNAVAILABLE", "queue"):
        model.call(X)
    with fails("UNAVAILABLE", "timeout expired"):
        model.call(X, params={"priority": 3, "timeout": 1000})
    free()
    assert order_of(streams) == ["urgent", "usual", "beyond", "low"]


def test_a_delayed_call_goes_behind_the_others(serve, occupy):
    model = serve(
        "default_queue_policy { timeout_action: DELAY allow_timeout_override: true "
        "default_timeout_microseconds: 100000000 }"
    )
    free, _ = occupy(model, "first"), occupy(model, "second")
    streams = {"expired": model.stream(X, params={"timeout": 1}), "patient": model.stream(X)}
    with fails("DEADLINE_EXCEEDED"):
        model.call(X, timeout=0.05)
    free()
    assert order_of(streams) == ["patient", "expired"]


def test_preserve_ordering_holds_a_response_that_is_early(serve, occupy, world):
    model = serve("preserve_ordering: true")
    free = occupy(model, "first")
    early = model.stream(X)
    with fails("DEADLINE_EXCEEDED"):
        model.call(X, timeout=0.2)
    eventually(lambda: sum(instance["calls"] for instance in world.instances()) >= 1)
    free()
    assert next(early).params["batch"] == 1
