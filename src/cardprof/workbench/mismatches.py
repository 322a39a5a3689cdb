"""Says which arguments a kernel lacks, with a command that has them."""

import difflib
import shlex
from collections.abc import Sequence

from cardprof.common.trials.value_types import ValueType
from cardprof.proto.trials_pb2 import Mismatch, Parameter

_LENGTH = 4096
_SPACES = {Parameter.BUFFER: "global ", Parameter.LOCAL: "local "}


def message(mismatch: Mismatch, command: Sequence[str]) -> str:
    """`command` is the one that the user typed."""
    parameters = list(enumerate(mismatch.parameters, 1))
    signature = f"{mismatch.kernel}({', '.join(_declared(each) for _, each in parameters)})"
    if mismatch.unknown:
        name, names = mismatch.unknown[0], [each.name for _, each in parameters if each.name]
        if not names:
            return f"{signature} has no place for --arg {name}; its arguments go in order"
        near = difflib.get_close_matches(name, names, 1) or [
            n for n in names if n == name.swapcase()
        ]
        return f"{signature} has no argument {name}" + (
            f"; did you mean {near[0]}?" if near else ""
        )
    missing = [(n, each) for n, each in parameters if n - 1 in mismatch.missing]
    lacking = [each.name or f"argument {n}" for n, each in missing]
    words = [word for n, each in missing for word in ("--arg", _example(each, n))]
    if mismatch.lacks_global_size:
        lacking.append("a global size")
        words += ["--global", str(_LENGTH)]
    return (
        f"{signature} needs {', '.join(lacking)}. Put your own sizes and values into: "
        f"{shlex.join([*command, *words])}"
    )


def _declared(parameter: Parameter) -> str:
    if not parameter.space:
        return f"{parameter.bytes} bytes" if parameter.bytes else "?"
    space = _SPACES.get(parameter.space, "")
    return f"{space}{parameter.type} {'*' if space else ''}{parameter.name}".strip()


def _example(parameter: Parameter, number: int) -> str:
    kind = ValueType.named(parameter.type)
    name = parameter.name or f"arg{number}"
    if not parameter.space:
        is_value = parameter.bytes not in (0, 8)
        return f"{name}=" + (f"int:{_LENGTH}" if is_value else f"float[{_LENGTH}]")
    if parameter.space == Parameter.VALUE:
        is_count = kind and kind.element_bytes > 1 and not kind.is_float
        return f"{name}={_LENGTH if is_count else 1}"
    length = _LENGTH if parameter.space == Parameter.BUFFER else 256
    return f"{name}={kind.name if kind else 'float'}[{length}]"
