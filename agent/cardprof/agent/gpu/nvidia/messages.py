"""What the agent and its helper say to each other: protobuf messages, each after its size."""

from typing import IO

from google.protobuf.message import Message


def send(file: IO[bytes], message: Message) -> None:
    data = message.SerializeToString()
    file.write(len(data).to_bytes(4, "little") + data)
    file.flush()


def receive(file: IO[bytes]) -> bytes | None:
    """Returns the next message's bytes, or None at the end of the file."""
    size = int.from_bytes(head := file.read(4), "little")
    data = file.read(size)
    return data if len(head) == 4 and len(data) == size else None
