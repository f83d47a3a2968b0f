"""TLS, and the flags that turn things on and off."""

import contextlib
import http.client
import ssl
import subprocess

import numpy as np
import pytest
import tritonclient.grpc
from wire import LARGE, http_request, refused, tensor


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Three self-signed certificates, each as the paths of itself and its key."""
    directory, keys = tmp_path_factory.mktemp("tls"), {}
    for name in ("server", "client", "stranger"):
        certificate, key = keys[name] = str(directory / f"{name}.crt"), str(directory / f"{name}.key")
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}".split()
        command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
        subprocess.run(command, check=True, capture_output=True)
    return keys


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(serve, keys, mutual):
    flags = ["--grpc-use-ssl=1", "--grpc-server-cert", keys["server"][0], "--grpc-server-key", keys["server"][1]]
    server = serve(["lab"], *flags, *(["--grpc-use-ssl-mutual=1", "--grpc-root-cert", keys["client"][0]] * mutual))

    def call(identity=None, ssl=True):
        x = tritonclient.grpc.InferInput("x", [100_000], "UINT8").set_data_from_numpy(np.ones(100_000, np.uint8))
        certificate, key = keys.get(identity, (None, None))
        options = {"root_certificates": keys["server"][0], "certificate_chain": certificate, "private_key": key}
        with tritonclient.grpc.InferenceServerClient(server.grpc, ssl=ssl, **options) as client:
            return set(client.infer("lab", [x]).as_numpy("next"))

    assert call("client" if mutual else None) == {2}
    for options in [{"ssl": False}, *([{}, {"identity": "stranger"}] * mutual)]:
        with refused("UNAVAILABLE"):
            call(**options)


@pytest.mark.parametrize("mutual", [False, True])
def test_http_tls(serve, keys, mutual):
    flags = ["--http-use-ssl=1", "--http-server-cert", keys["server"][0], "--http-server-key", keys["server"][1]]
    flags += ["--http-use-ssl-mutual=1", "--http-root-cert", keys["client"][0]] * mutual
    server = serve(["lab"], *flags)

    def post(identity, path, body=b"", headers=()):
        context = ssl.create_default_context(cafile=keys["server"][0])
        if identity:
            context.load_cert_chain(*keys[identity])
        with contextlib.closing(http.client.HTTPSConnection(server.http, context=context)) as connection:
            connection.request("POST", path, body, dict(headers))
            return connection.getresponse().read()

    identity = "client" if mutual else None
    request = http_request([tensor("x", np.ones(LARGE, np.uint8))], [{"name": "next"}])
    assert post(identity, "/v2/models/lab/infer", *request).endswith(b"\2" * LARGE)
    post(identity, "/v2/repository/models/absent/unload")
    assert ("CN=client" in server.log()) == mutual
    with pytest.raises(OSError):
        server.get("/v2/health/live")
    for other in [None, "stranger"] * mutual:
        with pytest.raises(OSError):
            post(other, "/v2/repository/index")


@pytest.mark.parametrize("door", ["http", "grpc"])
def test_one_door_and_the_defaults(serve, connect, door):
    closed = {"http", "grpc", "metrics"} - {door}
    server = serve(["lab"], *(f"--allow-{name}=false" for name in closed))
    client = connect(door, server)
    assert client.is_model_ready("lab")
    with refused(None, "--allow-client-shm"):
        client.register_system_shared_memory("region", "/clients-test-absent", 8)
    for method in (client.load_model, client.unload_model):
        with refused("UNAVAILABLE", "--model-control-mode"):
            method("lab")
    assert not any(f"listening door={name}" in server.log() for name in closed)
