"""The manifests of deploy/kubernetes: against an API server and KServe's models, and their containers in the image.

There is no kubelet and no controller, so no pod is ever scheduled.
"""

import contextlib
import json
import re
import secrets
import subprocess
import sys
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from containers import POD, Container, ask
from kubernetes.utils import parse_quantity
from processes import HERE, PATIENCE, SOURCE, eventually, fetch, output, running

MANIFESTS = SOURCE / "deploy/kubernetes"


@pytest.fixture(scope="module")
def objects(tools):
    """The objects of the kustomization, by kind."""
    rendered = list(yaml.safe_load_all(output(tools / "kubectl", "kustomize", MANIFESTS)))
    by_kind = {item["kind"]: item for item in rendered}
    assert len(by_kind) == len(rendered)
    return by_kind


@pytest.fixture(scope="module")
def kubectl(tools, tmp_path_factory):
    """Runs kubectl on a new API server, in a namespace that enforces the restricted Pod Security Standard."""
    home = tmp_path_factory.mktemp("kubernetes")
    token = secrets.token_hex()
    (home / "tokens").write_text(f"{token},tester,1,system:masters\n")
    output("openssl", "genrsa", "-out", home / "accounts.key", "2048")
    cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": str(home / "apiserver.crt")}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "test"}}],
        "current-context": "test",
    }
    (home / "config").write_text(json.dumps(config))
    alone = {"env": {"HOME": str(home)}, "cwd": home}

    def run(*args, item=None):
        command = tools / "kubectl", "--kubeconfig=config", "--warnings-as-errors", *args
        return subprocess.run(
            command, input=json.dumps(item), capture_output=True, text=True, timeout=PATIENCE, **alone
        )

    etcd = "--listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379"
    etcd += " --listen-peer-urls=http://127.0.0.1:2380"
    server = """--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1
        --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens --authorization-mode=RBAC
        --service-account-issuer=test --service-account-key-file=accounts.key
        --service-account-signing-key-file=accounts.key --service-cluster-ip-range=10.96.0.0/24"""
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(running(tools / "etcd", *etcd.split(), **alone))
        cleanup.enter_context(running(tools / "kube-apiserver", *server.split(), **alone))
        eventually(lambda: run("get", "--raw=/readyz").returncode == 0, "the API server is ready")
        for line in (
            "create namespace test",
            "label namespace test pod-security.kubernetes.io/enforce=restricted",
            "create serviceaccount default",
        ):
            run(*line.split()).check_returncode()
        yield run


def pod(spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}


def daemons_pod(objects, kind):
    """Returns the spec of the pod that a kind of object leads to, and the daemon's container there."""
    spec = objects[kind]["spec"]
    if kind == "Deployment":
        spec = spec["template"]["spec"]
    elif kind == "ServingRuntime":
        spec = {"containers": spec["containers"], "volumes": spec["volumes"]}
    return spec, spec.get("initContainers", spec["containers"])[0]


def test_the_api_server_takes_the_built_in_kinds(kubectl):
    for directory in "deployment", "sidecar":
        done = kubectl("apply", "--validate=strict", "--kustomize", MANIFESTS / directory)
        assert done.returncode == 0, done.stderr
    assert kubectl("get", "deployments,services,pdb,hpa,pods", "--output=name").stdout.split() == [
        "deployment.apps/tensorduct",
        "service/tensorduct",
        "poddisruptionbudget.policy/tensorduct",
        "horizontalpodautoscaler.autoscaling/tensorduct",
        "pod/inference",
    ]


@pytest.mark.parametrize("kind", ["Deployment", "ServingRuntime"])
def test_the_pods_are_valid_and_restricted(kubectl, objects, kind):
    def create(spec):
        return kubectl("create", "--dry-run=server", "--validate=strict", "--filename=-", item=pod(spec))

    spec, container = daemons_pod(objects, kind)
    assert create(spec).stderr == ""
    assert "unknown field" in create(spec | {"containers": [container | {"arg": []}]}).stderr
    assert "violates PodSecurity" in create(spec | {"containers": [container | {"securityContext": {}}]}).stderr


def test_the_objects_name_each_other(objects):
    deployment = objects["Deployment"]
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    assert objects["Service"]["spec"]["selector"] == labels
    assert objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert objects["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    ports = {port["name"] for port in daemons_pod(objects, "Deployment")[1]["ports"]}
    assert {port["targetPort"] for port in objects["Service"]["spec"]["ports"]} <= ports

    runtime, model = objects["ServingRuntime"], objects["InferenceService"]["spec"]["predictor"]["model"]
    assert model["runtime"] == runtime["metadata"]["name"]
    assert model["modelFormat"]["name"] in [known["name"] for known in runtime["spec"]["supportedModelFormats"]]
    assert model["protocolVersion"] in runtime["spec"]["protocolVersions"]


@pytest.mark.parametrize("kind", ["ServingRuntime", "InferenceService"])
def test_kserves_models_know_every_field(objects, kind):
    def check(item):
        output(sys.executable, HERE / "kserve_fields.py", input=json.dumps(item))

    item = objects[kind]
    check(item)
    with pytest.raises(AssertionError, match="unknown field in V1"):
        check(item | {"spec": item["spec"] | {"misspelt": 1}})


@pytest.fixture
def start(cleanup, objects, models, empty_dir):
    """Starts containers of one pod in the image, with the manifest's user, environment, limits and volumes."""
    directories = {"models": models}

    def start_container(spec, container, args=None, more_volumes=()):
        security = spec.get("securityContext", {}) | container["securityContext"]
        volumes = dict(more_volumes)
        for mount in container["volumeMounts"]:
            directory = directories.setdefault(mount["name"], empty_dir())
            volumes[mount["mountPath"]] = directory, "ro" if mount.get("readOnly") else "rw"
        limits = container.get("resources", {}).get("limits", {})
        cgroup = {"cpu.max": f"{int(parse_quantity(limits['cpu']) * 100_000)} 100000"} if "cpu" in limits else {}
        env = {variable["name"]: variable["value"] for variable in container.get("env", ())}
        user = {"uid": security["runAsUser"], "group": security.get("fsGroup")}
        return Container(cleanup, args or container["args"], env=env, volumes=volumes, cgroup=cgroup, **user)

    return start_container


def await_probe(started, container, probe):
    request = container[probe]["httpGet"]
    ports = {port["name"]: port["containerPort"] for port in container.get("ports", ())}
    started.await_ok(ports.get(request["port"], request["port"]), request["path"])


def test_the_deployments_container_is_live_while_loading_and_then_ready(objects, start, models):
    source = models / "witness/1/model.py"
    wait = "import os, time\nwhile not os.path.exists('/models/gate'): time.sleep(0.01)\n"
    source.write_text(wait + source.read_text())
    spec, container = daemons_pod(objects, "Deployment")
    started = start(spec, container)
    await_probe(started, container, "livenessProbe")
    assert fetch(f"{POD}:8000", container["readinessProbe"]["httpGet"]["path"])[0] >= 400
    (models / "gate").touch()
    await_probe(started, container, "readinessProbe")
    assert ask("edition") == 1
    assert started.stop() == 0


def test_the_runtimes_container_serves(objects, start, models):
    spec, container = daemons_pod(objects, "ServingRuntime")
    started = start(spec, container, more_volumes={"/mnt/models": (models, "ro")})
    await_probe(started, container, "readinessProbe")
    assert ask("edition", 8080) == 1
    annotations = objects["ServingRuntime"]["spec"]["annotations"]
    started.await_ok(annotations["prometheus.kserve.io/port"], annotations["prometheus.kserve.io/path"])


def test_the_sidecars_containers_reach_each_other(objects, start):
    application = """
import numpy, tensorduct
with tensorduct.connect("witness", wait=60) as witness, tensorduct.connect("scale", wait=60) as scale:
    assert witness.call({"question": numpy.array([b"edition"], dtype=object)})["answer"][0] == b"1"
    assert (scale.call({"x": numpy.ones(32 << 20, dtype=numpy.float32)}, ["y"])["y"] == 2).all()
"""
    spec, container = daemons_pod(objects, "Pod")
    daemon = start(spec, container)
    daemon.await_ok(8002, "/metrics")
    stub, caller = spec["containers"]
    start(spec, stub, ["python", "-c", (SOURCE / "examples/python/stub.py").read_text()])
    assert start(spec, caller, ["python", "-c", application]).process.wait() == 0
    daemon.run(*container["readinessProbe"]["exec"]["command"])
    assert fetch(f"{POD}:8000", "/v2")[0] is None


def test_prometheus_gives_the_autoscaler_its_queue_time(objects, start, models, cleanup, tools, tmp_path):
    (rule,) = yaml.safe_load((SOURCE / "deploy/prometheus-adapter.yaml").read_text())["rules"]
    (metric,) = objects["HorizontalPodAutoscaler"]["spec"]["metrics"]
    assert rule["name"]["as"] == metric["pods"]["metric"]["name"]
    target = float(parse_quantity(metric["pods"]["target"]["averageValue"]))

    source = models / "witness/1/model.py"
    source.write_text(source.read_text() + f"\nimport time\ndef slow(): time.sleep({target})\n")
    start(*daemons_pod(objects, "Deployment")).await_ok()
    scraped = {"targets": [f"{POD}:8002"], "labels": {"namespace": "test", "pod": "one"}}
    job = {"job_name": "pods", "scrape_interval": "1s", "static_configs": [scraped]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    cleanup.enter_context(running(tools / "prometheus", "--web.listen-address=127.0.0.1:9090", cwd=tmp_path, env={}))

    def evaluate(query):
        status, text = fetch("127.0.0.1:9090", "/api/v1/query?" + urllib.parse.urlencode({"query": query}))
        return json.loads(text)["data"]["result"] if status == 200 else []

    (series,) = eventually(lambda: evaluate(rule["seriesQuery"]), "Prometheus has scraped the pod")
    fields = {"Series": series["metric"]["__name__"], "LabelMatchers": 'namespace="test",pod="one"', "GroupBy": "pod"}
    query = re.sub(r"<<\.(\w+)>>", lambda field: fields[field[1]], rule["metricsQuery"])

    def queue_seconds():
        (result,) = eventually(lambda: evaluate(query), "the query has a value")
        return float(result["value"][1])

    assert queue_seconds() == 0
    with ThreadPoolExecutor(8) as clients:
        list(clients.map(ask, ["slow"] * 40))
    (stats,) = json.loads(fetch(f"{POD}:8000", "/v2/models/witness/stats")[1])["model_stats"]
    mean = stats["inference_stats"]["queue"]["ns"] / 1e9 / 40
    assert mean > target
    eventually(lambda: queue_seconds() == pytest.approx(mean, rel=0.01), f"the query gives {mean}")
