"""Writes and reads the lines in which a sweep's progress travels, and in which it is stored."""

from google.protobuf import json_format

from cardprof.proto.trials_pb2 import Report


def as_line(report: Report) -> bytes:
    text = json_format.MessageToJson(report, indent=None, preserving_proto_field_name=True)
    return text.encode() + b"\n"


def from_line(line: bytes) -> Report | None:
    """Returns None for anything else, such as a line that was cut short."""
    try:
        return json_format.Parse(line, Report(), ignore_unknown_fields=True)
    except (json_format.ParseError, UnicodeError):
        return None
