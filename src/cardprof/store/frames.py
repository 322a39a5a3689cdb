"""Turns a named location into a row of the table `frames`, and gives stacks their names."""

import hashlib
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import compute

from cardprof.analysis.profile.categories import SPINNING, category_of
from cardprof.proto.raw_pb2 import Sums
from cardprof.results.trace.arrays import Array
from cardprof.store import schema
from cardprof.store.parts import SAMPLES, STACKS
from cardprof.symbols.model import Explanation, Function, Kind, Module, SourceFrame

Row = dict[str, Any]
Chain = tuple[SourceFrame, ...]
_OF_INNERMOST = ("module", "function", "function_where", "file", "line", "category")
_OF_STACK = {"functions": "function", "modules": "module", "function_wheres": "function_where"}


def hash_of(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little", signed=True)


def row_of(
    module: Module, offset: int, function: Function, why: Explanation | None, chain: Chain
) -> Row:
    """Returns a location's row. Its hash is the same on every card, and after `resolve`."""
    code = _described(module, function, why, chain)
    # Names and Linux's address do not tell files apart, unless nothing else does.
    known_by = [code.kind, code.path, code.identity or function.name, code.where, offset]
    return {
        "frame_hash": hash_of(msgspec.msgpack.encode([*known_by, code.file, code.line])),
        "offset": offset - (offset >> 63 << 64),
        "build_id": code.identity or None,
        "code": code.SerializeToString(),
    } | named(function, why, chain)


def named(function: Function, why: Explanation | None, chain: Chain) -> Row:
    """Returns the columns that `resolve` may change."""
    return {
        "module": function.module,
        "function": function.name,
        # A kernel's variants are told apart only where a window has several, so none are here.
        "function_where": None if function.is_kernel else function.where or None,
        "is_kernel": function.is_kernel,
        "category": category_of(function),
        "file": chain[0].file or None if chain else None,
        "line": chain[0].line or None if chain else None,
        "inlined": msgspec.json.encode(chain).decode() if len(chain) > 1 else None,
        "reason": why and why.reason,
        "fix": why and why.fix,
    }


def function_of(row: Row, explanation: int) -> Function:
    names = row["function"], row["module"], row["function_where"] or ""
    return Function(*names, bool(row["is_kernel"]), explanation, row["category"] == SPINNING)


def chain_of(row: Row) -> Chain:
    if row["inlined"]:
        return msgspec.json.decode(row["inlined"], type=Chain)
    return (SourceFrame(row["function"], row["file"], row["line"] or 0),) if row["file"] else ()


def _described(
    module: Module, function: Function, why: Explanation | None, chain: Chain
) -> Sums.Module:
    code = Sums.Module(kind=module.kind.value, path=module.path)
    match module.kind:
        case Kind.FILE:
            code.identity, code.file_size = module.identity, module.file_size
            code.is_dynamic = module.is_dynamic
        case Kind.LINUX | Kind.LINUX_MODULE:
            code.identity, code.start, code.size = module.identity, module.start, module.size
            code.anchor, code.anchor_address = module.anchor, module.anchor_address
        case Kind.JIT if why:
            code.kind = Kind.UNANNOUNCED.value
        case Kind.JIT:
            code.function, code.is_kernel = function.name, function.is_kernel
            code.size = module.load.size if module.load else 0
            if chain:
                code.file, code.line = chain[0].file, chain[0].line % 2**32
        case Kind.PYTHON:
            code.function, code.where = module.function, module.where
        case Kind.COMMAND:
            code.is_kernel = module.is_kernel
        case Kind.MARK if module.why:
            code.reason, code.fix = module.why.reason, module.why.fix
            code.where = module.why.reason.partition(":")[0]  # Marks may share a name.
    return code


def listed(stacks: Any) -> tuple[Array, Array]:
    """Returns the hashes of all these stacks' frames, and the bounds between the stacks."""
    lengths = compute.list_value_length(stacks["frames"]).to_numpy()
    hashes = compute.list_flatten(stacks["frames"]).to_numpy()
    return hashes, np.append(0, np.cumsum(lengths)).astype(np.int64)


def with_names(samples: Any, stacks: Any, frames: Any) -> dict[str, Any]:
    """Returns a part's samples and stacks, with the names that its frames have."""
    hashes, bounds = listed(stacks)
    rows = compute.index_in(hashes, frames["frame_hash"])
    lists = {
        name: pa.ListArray.from_arrays(bounds, frames[column].take(rows).combine_chunks())
        for name, column in _OF_STACK.items()
    }
    stack_rows = compute.index_in(samples["stack_hash"], stacks["stack_hash"])
    innermost = rows.take(bounds[1:] - 1).take(stack_rows)
    leaves = {name: frames[name].take(innermost) for name in _OF_INNERMOST}
    return {
        SAMPLES: schema.table_of(SAMPLES, columns_of(samples) | leaves),
        STACKS: schema.table_of(STACKS, columns_of(stacks) | lists),
    }


def columns_of(table: Any) -> dict[str, Any]:
    return dict(zip(table.column_names, table.columns, strict=True))
