"""One HTML file: the viewer's own page, with the answers to its usual questions inside."""

import base64
import hashlib
import json
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.table import Row
from cardprof.analysis.timeline import lanes
from cardprof.formats import output
from cardprof.results.result import Result
from cardprof.web import assets
from cardprof.web.answers import Answers, encoded
from cardprof.web.question import PageSelection

MOST_ROWS, MOST_FUNCTIONS = 2000, 12
_TREES = ("top_down", "callers")
_KEPT_ABOVE = ("hotspots", "top_down", "imbalance")
_IMPORT = re.compile(r'from "(\.\.?/[\w/]+\.js)"')


def _kept(result: Result, selection: Selection) -> Iterator[Row]:
    """Yields each answer that the report stores, with its table's name and its options."""
    answers = Answers(result)
    common = msgspec.to_builtins(
        PageSelection(
            {key: list(values) for key, values in selection.patterns.items()},
            selection.time_ns and (selection.time_ns[0], min(selection.time_ns[1], 2.0**62)),
            selection.event,
            selection.inline,
        )
    )

    def kept(name: str, top: int = 0, **options: object) -> Row:
        question = common | options | {"top": top}
        if name in _TREES:
            question["most_stacks"] = None  # An export has time to use every sample.
        return {"name": name, "question": options, "answer": answers.to(name, question)}

    yield {"name": "selection", "question": {}, "answer": common}
    yield from map(kept, ("about", "outline", "top_down", "elapsed"))
    yield from (kept("lanes", only=choice) for choice in lanes.CHOICES)
    keys = answers.to("about", {})["keys"]
    by_key = {key: kept("hotspots", MOST_ROWS, group_by=(key,)) for key in keys}
    yield from by_key.values()
    yield kept("imbalance", MOST_ROWS, with_ranks=True)
    others = [name for name in answers.plain_tables() if name not in _KEPT_ABOVE]
    more = ("transfer_paths", "user_lines", "idle_causes")
    tables = {name: kept(name, MOST_ROWS) for name in (*others, *more)}
    yield from tables.values()

    def first_rows(entry: Row) -> list[Row]:
        return list(entry["answer"].get("rows", [])[:MOST_FUNCTIONS])

    functions = first_rows(by_key["function"])
    for row in functions:
        yield kept("callers", callers=row["function"], in_module=row["module"], where=row["where"])
    # These have events of their own, and come first so that the page finds them first.
    lines = first_rows(tables["user_lines"]) + first_rows(tables["idle_causes"])
    keys = ["function", "module", "where", "event"]
    for values in dict.fromkeys(tuple(row[key] for key in keys) for row in lines if row["module"]):
        yield kept("source", **dict(zip(keys, values, strict=True)))
    named = [(row["function"], row["module"], row["where"]) for row in functions]
    named += [(row["name"], "", row["variant"]) for row in first_rows(tables["kernels"])]
    findings = first_rows(tables["advice"])
    named += [(row["function"], "", row["variant"]) for row in findings if row["function"]]
    for function, module, where in dict.fromkeys(named):
        yield kept("source", function=function, module=module, where=where or "")
    for file, line in dict.fromkeys((row["file"], row["line"]) for row in findings if row["line"]):
        yield kept("source", function="", file=file, line=line)


def _data_url(kind: str, text: str) -> str:
    return f"data:{assets.KINDS[kind]};base64,{base64.b64encode(text.encode()).decode()}"


def _modules(files: dict[str, str]) -> dict[str, str]:
    """Returns an import map with each JavaScript module as a data URL.

    A data URL has no folder, so relative imports are rewritten to the names in the map.
    """

    def named(path: str) -> str:
        def whole(match: re.Match[str]) -> str:
            return f'from "{posixpath.normpath(posixpath.join(path, "..", match[1]))}"'

        return _data_url("js", _IMPORT.sub(whole, files[path]))

    return {path: named(path) for path in sorted(files) if path.endswith(".js")}


def write(result: Result, selection: Selection, path: Path) -> list[str]:
    """Writes the report, and returns the failures of the tables in it."""
    select(result, selection)  # A wrong event is an error, not a report full of errors.
    files = assets.files()
    kept = list(_kept(result, selection))
    data = encoded(kept).decode().replace("<", "\\u003c")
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
    failures = (text for entry in kept for text in entry["answer"].get("failures", ()))
    return list(dict.fromkeys(failures))
