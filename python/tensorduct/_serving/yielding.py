"""Lets a generator's array go by reference, although a variable of the generator still refers to the array.

    for frame in frames:
        y = call.empty(shape, dtype)
        decode(frame, out=y)
        yield y

An array that still lives when its response is sent must be copied, since the model could write to it. Here `y` is
never read again before it is next assigned, so if nothing else refers to the array, nobody can tell that the array is
emptied at the `yield`. Where the bytecode leaves any doubt, the array stays and is copied.

Clearing the variable would not do: from 3.14, a frame keeps every value that is overwritten from outside.
"""

import dis
import functools
import itertools
import sys
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

import numpy as np

_LOOKS_AT_VARIABLES = {"locals", "vars", "eval", "exec", "breakpoint", "f_locals"}
_OVERWRITES = {"STORE_FAST", "DELETE_FAST"}
_NEVER_GOES_ON = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT", "JUMP_ABSOLUTE"}
_NEVER_GOES_ON |= {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_SOLE_HOLDER = 3  # references: the variable, a list, and the argument of getrefcount
_EMPTY_STATE: Any = np.empty(0).__reduce__()[2]


def identify(outputs: Iterable[object]) -> set[int]:
    """Names the outputs' memory for `forget_yielded`, and keeps none of it alive."""
    return {id(_owner_of(value)) for value in outputs}


def forget_yielded(generator: Any, yielded: set[int]) -> None:
    """Empties the outputs that are held only by variables that are not read again, in a generator of either kind.

    Any other array stays, since the model may have given the array's address to a library.
    """
    while generator is not None:
        frame = getattr(generator, "gi_frame", None) or getattr(generator, "ag_frame", None)
        if frame is not None:
            _empty(frame, _unread_variables(frame.f_code, frame.f_lasti), yielded)
        generator = getattr(generator, "gi_yieldfrom", None)


def _owner_of(value: object) -> object:
    while isinstance(value, np.ndarray) and value.base is not None:
        value = value.base
    return value


def _holds_only(value: object, yielded: set[int]) -> bool:
    if type(value) is dict:
        return bool(value) and all(id(_owner_of(item)) in yielded for item in value.values())
    return isinstance(value, np.ndarray) and id(_owner_of(value)) in yielded


def _empty(frame: FrameType, names: frozenset[str], yielded: set[int]) -> None:
    if not names:
        return
    variables = frame.f_locals
    values = [variables[name] for name in names if _holds_only(variables.get(name), yielded)]
    if sys.version_info < (3, 13):
        variables.clear()  # a copy, which the frame would keep
    # Dicts and views go first, since they refer to the others.
    values.sort(key=lambda value: (type(value) is not dict, _owner_of(value) is getattr(value, "base", None)))
    for index in range(len(values)):
        if sys.getrefcount(values[index]) > _SOLE_HOLDER:
            continue
        if type(values[index]) is dict:
            values[index].clear()
        else:
            np.ndarray.__setstate__(values[index], _EMPTY_STATE)


def _is_a_statement(instructions: dict[int, dis.Instruction], offset: int) -> bool:
    """Within an expression, the stack may hold a variable's value, which from 3.14 no reference count shows."""
    names = (i.opname for i in instructions.values() if i.offset >= offset)
    return next((name for name in names if name not in ("YIELD_VALUE", "RESUME")), None) == "POP_TOP"


def _variables_of(instruction: dis.Instruction) -> tuple[str, ...]:
    if instruction.opcode not in dis.haslocal:
        return ()
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)


@functools.lru_cache(maxsize=256)
def _unread_variables(code: CodeType, offset: int) -> frozenset[str]:
    """Returns the plain local variables whose values at an instruction cannot be read afterwards."""
    bytecode = dis.Bytecode(code)
    instructions = {instruction.offset: instruction for instruction in bytecode}
    if (
        _LOOKS_AT_VARIABLES & set(code.co_names)
        or offset not in instructions
        or not _is_a_statement(instructions, offset)
    ):
        return frozenset()
    following = dict(itertools.pairwise(instructions))
    # Any exception handler may run at any time.
    handlers = [entry.target for entry in getattr(bytecode, "exception_entries", ())]
    handlers += [i.argval for i in instructions.values() if i.opname.startswith("SETUP_") and i.opcode in _JUMPS]

    def may_be_read(name: str) -> bool:
        unvisited, visited = {offset, *handlers}, set()
        while unvisited:
            instruction = instructions[unvisited.pop()]
            visited.add(instruction.offset)
            if name in _variables_of(instruction):
                if instruction.opname in _OVERWRITES:
                    continue
                if not instruction.opname.startswith("STORE_FAST_") or instruction.argval[0] != name:
                    return True
                continue  # two instructions in one, of which the first overwrites the variable
            if instruction.opcode in _JUMPS:
                unvisited.add(instruction.argval)
            if instruction.opname not in _NEVER_GOES_ON and instruction.offset in following:
                unvisited.add(following[instruction.offset])
            unvisited -= visited
        return False

    plain = set(code.co_varnames) - set(code.co_cellvars)
    return frozenset(name for name in plain if not may_be_read(name))
