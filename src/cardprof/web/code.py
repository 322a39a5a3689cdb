"""The answer behind the source view."""

from cardprof.analysis.code import annotation, sentences, tables
from cardprof.analysis.code.annotation import Annotation
from cardprof.analysis.code.reader import Ambiguous
from cardprof.analysis.table import Row
from cardprof.common.errors import CardprofError
from cardprof.results.result import Result
from cardprof.symbols.model import Function
from cardprof.web.question import Question

_UNUSED = ("function", "module", "build", "bytes", "period", "skid_from")


def _for_the_page(row: Row) -> Row:
    """JavaScript's numbers are too short for addresses."""
    row = {key: value for key, value in row.items() if key not in _UNUSED}
    if "address" in row:
        return row | {"address": "" if row["address"] is None else hex(row["address"])}
    return row | {"addresses": list(map(hex, row["addresses"]))}


def _annotated(result: Result, question: Question) -> Annotation:
    name, selection = question.function, question.selection
    if question.module:
        # A link has only its names. The result also knows, say, that it is a kernel.
        names = name, question.module, question.where
        known = (own for card in result.cards for own in card.names.functions)
        same = (own for own in known if (own.name, own.module, own.where) == names)
        return annotation.of_function(result, selection, next(same, Function(*names)))
    try:
        return annotation.of_function(result, selection, name)
    except Ambiguous as error:
        # A bare name comes from a launch, and the host may have a stub of the same name.
        if len(kernels := [own for own in error.choices if own.is_kernel]) != 1:
            raise
        return annotation.of_function(result, selection, kernels[0])


def source(result: Result, question: Question) -> Row:
    try:
        found = _annotated(result, question)
    except Ambiguous as error:
        choices = [(own.name, own.module, own.where) for own in error.choices]
        return {"choices": [{"function": n, "module": m, "where": w} for n, m, w in choices]}
    if not (builds := found.listings):
        raise CardprofError(
            f"{question.function} has no code of its own here; if it was inlined, open its caller"
        )
    listing = builds[min(question.build, len(builds)) - 1]
    notes = [sentences.hottest_loop(listing), *sentences.notes(listing), *found.notes]
    return {
        "title": sentences.title(listing, len(builds)),
        "builds": [tables.header(own) for own in builds],
        "lines": list(map(_for_the_page, tables.source(listing).rows)),
        "instructions": list(map(_for_the_page, tables.instructions(listing).rows)),
        "notes": list(filter(None, notes)),
    }
