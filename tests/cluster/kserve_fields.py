"""Checks the object on standard input, in JSON, against KServe's model of its kind.

It is a program of its own, since kserve and tritonclient define the same protobuf messages.
"""

import json
import re
import sys

import kserve


def check_fields(value, kind):
    """Passes over the kinds that are not KServe's, which the API server checks."""
    if listed := re.fullmatch(r"list\[(.*)\]", kind):
        assert isinstance(value, list), kind
        for element in value:
            check_fields(element, listed[1])
    elif kind in ("str", "bool", "int"):
        assert type(value).__name__ == kind, value
    elif kind.startswith(("V1alpha1", "V1beta1")):
        model = getattr(kserve.models, kind)
        attributes = {field: attribute for attribute, field in model.attribute_map.items()}
        assert value.keys() <= attributes.keys(), f"unknown field in {kind}"
        model(**{attributes[field]: inner for field, inner in value.items()})  # refuses a lack of required fields
        for field, inner in value.items():
            check_fields(inner, model.openapi_types[attributes[field]])


if __name__ == "__main__":
    item = json.load(sys.stdin)
    check_fields(item, item["apiVersion"].removeprefix("serving.kserve.io/").capitalize() + item["kind"])
