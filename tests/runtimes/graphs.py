"""Small ONNX graphs, and their places in a repository."""

import onnx
from onnx import helper, numpy_helper

node = helper.make_node
ONE_INSTANCE = "instance_group { count: 1 } "


def tensor(name, kind, shape):
    return helper.make_tensor_value_info(name, getattr(onnx.TensorProto, kind), shape)


def graph(nodes, inputs, outputs, **constants):
    initializers = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    body = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def unary(operator, shape, kind="FLOAT", output_shape=None):
    """Returns y = operator(x)."""
    outputs = [tensor("y", kind, shape if output_shape is None else output_shape)]
    return graph([node(operator, ["x"], ["y"])], [tensor("x", kind, shape)], outputs)


def entry(noun, name, data_type, dims, more=""):
    return f'{noun} {{ name: "{name}" data_type: TYPE_{data_type} dims: {dims} {more} }} '


def add(repository, name, model, config=None, file="model.onnx", **options):
    path = repository.root / name / "1" / file
    path.parent.mkdir(parents=True)
    onnx.save(model, path, **options)
    if config is not None:
        (repository.root / name / "config.pbtxt").write_text(config)
    return path
