"""Who may write to a tensor in shared memory. Every path that sends or receives one asks here.

A buffer's holders in this process are its `views`, which are arrays, and its `loans`, which are
tensors that are prepared for sending or lent. The C shortcuts act by themselves only on a buffer
that has one holder, for which every rule here has the same answer. Otherwise they ask, or decline.
"""

import enum
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._buffers import Buffer, View
from ._datatypes import Array
from ._link import Lease
from ._private import locate


class Promise(enum.Enum):
    """What a sender has promised about an array, for as long as the receiver may read it."""

    UNCHANGED = enum.auto()  # nobody writes to it: the sender waits, and so does whoever lent it to the sender
    NOT_BY_SENDER = enum.auto()  # the sender does not write, but may answer a caller that then rewrites its input
    NONE = enum.auto()  # as with Triton's API, and with any reply


class Reference:
    """A tensor in shared memory, on its way out. It is among its buffer's loans until it is sent or dropped."""

    __slots__ = ("buffer", "copied", "header", "mapped", "offset", "shared", "size", "unsent")

    def __init__(self, header: bytes, buffer: Buffer, offset: int, size: int, shared: bool, copied: bool) -> None:
        self.header = header
        self.buffer = buffer
        self.offset = offset
        self.size = size
        self.shared = shared  # it came to this process so
        self.copied = copied
        self.mapped: Array | None = None  # the model's private mapping of it, which outlasts the lender's rewrites
        self.unsent = True
        buffer.loans += 1

    def hand_over(self, returned: bool) -> None:
        """Call it once the tensor is in a record. A lease counts from here on, but a returned tensor has none."""
        self.unsent = False
        if not returned:  # the lender never says when it has finished with a returned tensor
            self.buffer.loans -= 1

    def __del__(self) -> None:
        if self.unsent:
            self.buffer.loans -= 1


def may_change(buffer: Buffer, promise: Promise, regions: Sequence[Buffer] = ()) -> bool:
    """Reports whether a tensor must be copied, because the buffer could be written after it is sent.

    `regions` are the inputs in regions of the call that is being answered, whose lender expects to get them back.
    """
    if promise is Promise.UNCHANGED:
        return False
    if buffer.retained and buffer not in regions:
        return True
    return promise is Promise.NONE and (buffer.views > 0 or buffer.out_of_reach())


def is_steady(array: Array, promise: Promise) -> bool:
    """Reports whether an array is sure to have the same values when a call that has to wait is sent."""
    found = locate(array)
    if found is None:
        return False
    buffer = found[0].buffer
    return not buffer.retained and not may_change(buffer, promise)  # a model is free to write to a retained input


def leaves_shared(part: Reference) -> bool:
    """Reports whether anyone but its receiver can see a tensor, which the receiver must then not write."""
    buffer = part.buffer
    return part.shared or buffer.views + buffer.loans > 1 or (buffer.out_of_reach() and not part.copied)


def returns_shared(lease: Lease) -> bool:
    """Reports whether anyone else can see a tensor that has come back under a lease of ours."""
    buffer = lease.buffer
    return lease.shared or buffer.views + buffer.loans > 1 or buffer.out_of_reach()


def returns_unsteady(lease: Lease) -> bool:
    """Reports whether a tensor that has come back must be copied: it is an input that its lender will rewrite."""
    return lease.buffer.retained


def give_up(inputs: Mapping[str, Any]) -> None:
    """Stops counting donated arrays among the holders of their memory."""
    for value in inputs.values():
        found = locate(value) if isinstance(value, np.ndarray) else None
        if found is not None and not (found[0].donated or found[0].buffer.retained):
            view: View = found[0]
            view.donated = True
            view.buffer.views -= 1
            value.flags.writeable = False
