"""Encodes many protobuf messages of one shape at once, from columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.message import Message
from numpy.typing import NDArray

_LENGTH_DELIMITED = 2


@dataclass
class Encoded:
    """Encoded messages, one in each column of `data`.

    A message is those bytes of its column that `is_used` marks, from the top down.
    """

    data: NDArray[np.uint8]
    is_used: NDArray[np.bool_]

    def joined(self) -> bytes:
        return self.data.T[self.is_used.T].tobytes()


Field = NDArray[Any] | int | Encoded


def _varints(values: NDArray[Any] | int) -> Encoded:
    rest: NDArray[Any] = np.atleast_1d(values).astype(np.uint64)
    data, is_used = [], [np.ones(len(rest), bool)]
    while is_used[-1].any():
        low, rest = rest.astype(np.uint8) & 0x7F, rest >> 7
        is_used.append(rest != 0)
        data.append(low | is_used[-1].view(np.uint8) << 7)
    return Encoded(np.stack(data), np.stack(is_used[:-1]))


def _constant(message: Message) -> Encoded:
    data = np.frombuffer(message.SerializeToString(), np.uint8)[:, np.newaxis]
    return Encoded(data, np.ones(data.shape, bool))


def messages(kind: type[Message], /, *shared: Message, **fields: Field | list[Encoded]) -> Encoded:
    """Returns messages of the type `kind`, encoded from a column of values for each field.

    A field is an integer or a message: the same for all messages, or one for each. A list gives a
    repeated field. All messages also get the fields of those in `shared`. No column may be empty.
    """
    parts = [_constant(message) for message in shared]
    for name, given in fields.items():
        tag = kind.DESCRIPTOR.fields_by_name[name].number << 3
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, Encoded):
                parts += [_varints(tag | _LENGTH_DELIMITED), _varints(value.is_used.sum(0)), value]
            else:
                parts += [_varints(tag), _varints(value)]
    count = max(part.data.shape[1] for part in parts)

    def stacked(arrays: list[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate([np.broadcast_to(array, (len(array), count)) for array in arrays])

    return Encoded(stacked([p.data for p in parts]), stacked([p.is_used for p in parts]))
