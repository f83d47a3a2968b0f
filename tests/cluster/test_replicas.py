"""What clients see when the daemons behind deploy/haproxy.cfg are restarted or killed."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from processes import PATIENCE, eventually, fetch, is_ready
from replicas import CLIENTS, HOSTS, CallFailed, GRPCClient, HTTPClient, Load, Replicas, Step


@pytest.fixture
def replicas(command, cleanup):
    return Replicas(command, cleanup)


@pytest.fixture
def hold(replicas, cleanup):
    """Sends a call that stays in its model until the gate opens. Returns the replica's number, and a future."""
    threads, numbers = cleanup.enter_context(ThreadPoolExecutor(32)), itertools.count(-1, -1)
    cleanup.callback(replicas.open_gate)

    def send(client):
        x = next(numbers)
        future = threads.submit(client.call, x)
        future.add_done_callback(lambda _: client.close())
        (holder,) = eventually(lambda: [n for n in HOSTS if x in replicas.started(n)], "a model has the call")
        return holder, future

    return send


def test_a_rolling_restart_loses_no_call_and_repeats_none(replicas):
    with Load() as load:
        load.await_service(HOSTS)
        for number in HOSTS:
            replicas.daemons[number].terminate()
            assert replicas.daemons[number].wait(PATIENCE) == 0
            replicas.start(number)
            load.await_service([number])
    assert not load.failures
    assert sorted(x for number in HOSTS for x in replicas.started(number)) == sorted(load.echoed)


def test_a_kill_loses_only_the_calls_and_sequences_that_the_replica_held(replicas, hold, cleanup):
    victim = 2
    held = [hold(protocol()) for protocol in CLIENTS for _ in HOSTS]
    assert [holder for holder, _ in held].count(victim) == len(CLIENTS)
    clients = [cleanup.enter_context(contextlib.closing(protocol())) for protocol in CLIENTS]
    homes = {sequence_id: clients[0].call(5, Step(sequence_id, sequence_start=True))[1] for sequence_id in range(1, 7)}
    assert set(homes.values()) == set(HOSTS)

    replicas.daemons[victim].kill()
    replicas.daemons[victim].wait()
    with Load() as load:  # from before the proxy's next check
        load.await_service(HOSTS.keys() - {victim})
    assert not load.failures

    replicas.open_gate()
    for holder, future in held:
        if holder == victim:
            assert isinstance(future.exception(), CallFailed)
        else:
            assert future.result()[1] == holder
    started = [x for number in HOSTS for x in replicas.started(number)]
    assert len(started) == len(set(started)), "a call ran twice"

    for sequence_id, home in homes.items():
        for calls, client in enumerate(clients, 1):  # both protocols find the sequence
            if home == victim:
                with pytest.raises(CallFailed, match=r"(?i)start"):
                    client.call(1, Step(sequence_id))
            else:
                assert client.call(1, Step(sequence_id)) == (5 + calls, home)


def test_a_stopping_replica_is_unready_first_and_live_until_its_calls_end(replicas, hold, cleanup):
    host, daemon = HOSTS[1], replicas.daemons[1]
    held = [hold(protocol(host))[1] for protocol in CLIENTS]
    client = cleanup.enter_context(contextlib.closing(HTTPClient(host)))

    def refuses_calls():
        try:
            client.call(1)
        except CallFailed as error:
            assert str(error).startswith("503")
            return True
        return False

    daemon.terminate()
    eventually(lambda: not is_ready(f"{host}:8000"), "readiness fails")
    assert not refuses_calls()
    with contextlib.closing(GRPCClient(host)) as latecomer:
        assert latecomer.call(7) == (7, 1)

    eventually(refuses_calls, "the notice is over")
    assert fetch(f"{host}:8000", "/v2/health/live")[0] == 200
    status, metrics = fetch(f"{host}:8002", "/metrics")
    assert status == 200 and 'nv_inference_request_success{model="echo"' in metrics
    replicas.open_gate()
    assert [future.result()[1] for future in held] == [1, 1]
    assert daemon.wait(PATIENCE) == 0
