"""The generic models that use the Python package's functions. Arguments: the name, and "function" or "generator"."""

import contextlib
import sys

import tensorduct as td
from library import Handles, Library
from machine import MAX_TENSORS, Keeper, Machine, decode_inputs, output_names

handles, keeper = Handles(), Keeper()


def named(arrays):
    return dict(zip(output_names(len(arrays)), arrays, strict=True))


def responses(call, inputs):
    keeper.check()
    with contextlib.closing(Library(handles, call)) as host:
        program, arrays = decode_inputs(inputs)
        machine = Machine(host, keeper, arrays)
        # From here on only the program decides what the model still refers to.
        inputs.clear()
        arrays.clear()
        yield from map(named, machine.run(program))


def function(call, **inputs):
    [response] = responses(call, inputs)
    return response


def generator(call, **inputs):
    yield from responses(call, inputs)


if __name__ == "__main__":
    vector = td.Spec("UINT32", [-1], optional=True)
    td.model(
        name=sys.argv[1],
        inputs={"p0": td.Spec("UINT8", [-1])} | {f"x{index}": vector for index in range(MAX_TENSORS)},
        outputs=dict.fromkeys(output_names(MAX_TENSORS), vector),
    )({"function": function, "generator": generator}[sys.argv[2]]).serve()
