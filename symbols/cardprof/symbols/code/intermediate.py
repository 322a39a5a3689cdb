"""Turns intermediate code into text, and picks out one kernel's part of it."""

import importlib.util
import re
import shutil
import subprocess
from dataclasses import dataclass

from cardprof.common.errors import CardprofError
from cardprof.common.helper_process import Helper
from cardprof.common.text import text
from cardprof.symbols.code.program_binary import Form, Piece
from cardprof.symbols.naming.demangle import kernel_name

_TIMEOUT_S = 120


@dataclass(frozen=True)
class _Syntax:
    start: re.Pattern[str]  # A function's first line. Its group is the name that others use.
    end: re.Pattern[str]
    mention: re.Pattern[str]
    kernel: re.Pattern[str]  # Any line that makes a function a kernel.


_SYNTAXES = {
    Form.LLVM: _Syntax(
        re.compile(r'define [^@]*@"?(?P<id>[^("]+)'),
        re.compile(r"\}"),
        re.compile(r'@"?([\w.$-]+)'),
        re.compile(r'define [^@]*_kernel [^@]*@"?(?P<id>(?P<name>[^("]+))'),
    ),
    Form.SPIRV: _Syntax(
        re.compile(r"\s*(?P<id>%\w+) = OpFunction\b"),
        re.compile(r"\s*OpFunctionEnd"),
        re.compile(r"%\w+"),
        re.compile(r'\s*OpEntryPoint \w+ (?P<id>%\w+) "(?P<name>[^"]*)"'),
    ),
    Form.PTX: _Syntax(
        re.compile(
            r"\s*(?:\.(?:visible|weak)\s+)?\.(?:entry|func)\s+(?:\([^)]*\)\s*)?(?P<id>[\w$]+)"
        ),
        re.compile(r"\}\s*$"),  # Inner braces are indented, or have a comment.
        re.compile(r"[\w$]+"),
        re.compile(r"\s*(?:\.(?:visible|weak)\s+)?\.entry\s+(?P<id>(?P<name>[\w$]+))"),
    ),
}
_TARGET = re.compile(r'^\s*(?:\.target\s+|target triple = ")([\w.-]+)', re.M)


class Intermediate:
    """One piece's functions as text. Making one raises CardprofError if it cannot be read."""

    def __init__(self, piece: Piece) -> None:
        self.form, self._syntax = piece.form, _SYNTAXES[piece.form]
        whole = text(_as_text(piece).rstrip(b"\0"))
        self.target = match[1] if (match := _TARGET.search(whole[: 1 << 16])) else ""
        self.kernels: dict[str, str] = {}  # What the text calls each, by its author's name.
        self._functions: dict[str, list[str]] = {}
        body: list[str] | None = None
        for line in re.split(r"\r\n|\r|\n", whole):
            if match := self._syntax.kernel.match(line):
                self.kernels[kernel_name(match["name"].encode())] = match["id"]
            if match := self._syntax.start.match(line):
                body = self._functions[match["id"]] = []  # It replaces an earlier declaration.
            if body is not None:
                body.append(line)
                body = None if self._syntax.end.match(line) else body

    def lines_of(self, kernel: str) -> list[str]:
        """Returns the text of the kernel, and then of each function that it reaches."""
        names = [self.kernels[kernel]]
        seen = set(names)
        lines: list[str] = []
        for name in names:
            body = self._functions.get(name, [])
            lines += ["", *body] if lines else body
            for other in self._syntax.mention.findall("\n".join(body)):
                if other in self._functions and other not in seen:
                    seen.add(other)
                    names.append(other)
        return lines


def _as_text(piece: Piece) -> bytes:
    if piece.form == Form.PTX:
        return piece.content
    try:
        return _llvm_text(piece.content) if piece.form == Form.LLVM else _spirv_text(piece.content)
    except subprocess.TimeoutExpired:
        raise CardprofError(f"reading its {piece.form.value} took too long") from None


def _llvm_text(bitcode: bytes) -> bytes:
    if not importlib.util.find_spec("llvmlite"):
        raise CardprofError("reading LLVM bitcode needs llvmlite; `pip install llvmlite`")
    with Helper("cardprof.symbols.code.print_bitcode") as helper:
        try:
            printed, _ = helper.communicate(bitcode, _TIMEOUT_S)
        finally:
            helper.kill()
    if helper.returncode:
        raise CardprofError(
            f"its LLVM IR is damaged, or too new: its reader ended with {helper.how_it_ended()}"
        )
    return printed


def _spirv_text(module: bytes) -> bytes:
    if not (tool := shutil.which("spirv-dis")):
        raise CardprofError("reading SPIR-V needs spirv-dis; install the package spirv-tools")
    command = [tool, "--no-color", "-"]
    done = subprocess.run(command, input=module, capture_output=True, timeout=_TIMEOUT_S)
    if done.returncode:
        said = text(done.stderr).strip().splitlines() or ["its reader crashed"]
        raise CardprofError(f"its SPIR-V is damaged, or too new: {said[-1][:200]}")
    return done.stdout
