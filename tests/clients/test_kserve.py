"""The KServe SDK."""

import json
import subprocess
import sys

import pytest
from servers import HERE


@pytest.fixture(scope="module")
def seen(server):
    server.add("by_sdk")
    return json.loads(subprocess.check_output([sys.executable, HERE / "kserve_client.py", server.http, server.grpc]))


@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_health_and_errors(seen, protocol):
    assert seen[protocol]["health"] == seen[protocol]["ready"] == [True, True]
    assert "absent" in seen[protocol]["error"]


@pytest.mark.parametrize("form", ["typed", "raw"])
@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_inference(seen, protocol, form):
    assert seen[protocol][f"scale {form}"] == {"id": "7", "model": "scale", "y": [3, -4], "sum": -0.5}
    assert seen[protocol][f"vector {form}"]["next"] == [2, 0]
    assert seen[protocol][f"arithmetic {form}"]["BYTES.next"] == [["test!", "word!"]]


def test_load_and_unload_with_its_field_numbers(seen):
    assert seen["loaded"] == [True, False]
