"""One HTML file: the viewer's own page, with the answers to its usual questions inside."""

import base64
import hashlib
import json
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from cardprof.analysis.select.keys import KEYS
from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.table import Row
from cardprof.formats import output
from cardprof.results.result import Result
from cardprof.web import assets
from cardprof.web.answers import Answers, encoded
from cardprof.web.question import Question

MOST_ROWS, MOST_FUNCTIONS = 2000, 12
_WHOLE = ("about", "outline", "info", "why", "advice", "overview", "timeline", "top_down")
_CUT = (
    "kernels",
    "launches",
    "api",
    "transfers",
    "devices",
    "builds",
    "transfer_paths",
    "counted_paths",
)
_IMPORT = re.compile(r'from "(\.\.?/[\w/]+\.js)"')


def _kept(result: Result, selection: Selection) -> Iterator[Row]:
    """Each answer, with what tells it from the others of its name."""
    answers = Answers(result)
    common = Question(
        {key: list(values) for key, values in selection.patterns.items()},
        selection.time_ns and (selection.time_ns[0], min(selection.time_ns[1], 2.0**62)),
        selection.event,
        selection.inline,
        exact=True,
    )

    def kept(name: str, top: int = 0, **own: object) -> Row:
        question = msgspec.structs.replace(common, top=top, **own)
        return {"name": name, "question": own, "answer": answers.to(name, question)}

    yield {"name": "selection", "question": {}, "answer": msgspec.to_builtins(common)}
    yield from map(kept, _WHOLE)
    cut = {name: kept(name, MOST_ROWS) for name in _CUT}
    yield from cut.values()
    for row in cut["kernels"]["answer"].get("rows", [])[:MOST_FUNCTIONS]:
        yield kept("source", function=row["name"], module="")
    tables = {key: kept("hotspots", MOST_ROWS, group_by=(key,)) for key in KEYS}
    yield from tables.values()
    for row in tables["function"]["answer"].get("rows", [])[:MOST_FUNCTIONS]:
        named = {key: row[key] for key in ("function", "module", "where")}
        yield from (kept("callers", **named), kept("source", **named))


def _data_url(kind: str, text: str) -> str:
    return f"data:{assets.KINDS[kind]};base64,{base64.b64encode(text.encode()).decode()}"


def _modules(files: dict[str, str]) -> dict[str, str]:
    """A data URL has no folder to import from, so each module gets a name in an import map."""

    def named(path: str) -> str:
        def whole(match: re.Match[str]) -> str:
            return f'from "{posixpath.normpath(posixpath.join(path, "..", match[1]))}"'

        return _data_url("js", _IMPORT.sub(whole, files[path]))

    return {path: named(path) for path in sorted(files) if path.endswith(".js")}


def write(result: Result, selection: Selection, path: Path) -> None:
    select(result, selection)  # A wrong event is an error, not a report full of errors.
    files = assets.files()
    data = encoded(list(_kept(result, selection))).decode().replace("<", "\\u003c")
    nonce = hashlib.sha256(data.encode()).hexdigest()  # No text in the data can hold it.
    policy = (
        f"{assets.POLICY}; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:"
    )
    head = f"""<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="{_data_url("svg", files["icon.svg"])}">
<style nonce="{nonce}">{files["base.css"]}{files["views.css"]}</style>
<script type="application/json" id="kept">{data}</script>
<script type="importmap" nonce="{nonce}">{json.dumps({"imports": _modules(files)})}</script>
<script type="module" nonce="{nonce}">import "main.js";</script>
"""
    before, _, after = files["index.html"].split("<!-- files -->")
    with output.created(path) as file:
        file.write((before + head + after).encode())
