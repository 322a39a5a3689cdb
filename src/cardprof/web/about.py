"""What the page needs to know of a result before it shows any view."""

import cardprof
from cardprof.analysis.notes.recording import recording_notes
from cardprof.analysis.notes.samples import cut_stack_notes
from cardprof.analysis.profile import outline
from cardprof.analysis.select.keys import useful_keys
from cardprof.analysis.select.selection import event_names
from cardprof.analysis.table import Row
from cardprof.analysis.timeline import lanes
from cardprof.common.gpu_analyses import KERNELS
from cardprof.results.layout import SWEEP_REPORTS
from cardprof.results.result import Result
from cardprof.symbols.model import DYNAMIC, Kind

_LARGE_ROWS = 500_000  # Beyond this, thorough advice would hold up the next zoom.
_KINDS_OF_FRAME = {
    Kind.PYTHON: "python",
    Kind.COMMAND: "device",
    Kind.MARK: "mark",
    Kind.CUT: "mark",
}


def about(result: Result, baseline: Result | None) -> Row:
    cards = result.cards
    summaries = [card.index.summary for card in cards]
    modules = (module for card in cards for module in card.index.modules)
    functions = (function for card in cards for function in card.names.functions)
    return {
        "version": cardprof.__version__,
        "name": result.folder.path.absolute().name,
        "baseline": baseline and baseline.folder.path.absolute().name,
        "command": outline.command_of(result),
        "cards": [card.entry.name for card in cards],
        "events": event_names(result),
        "gpu_events": [e.name for summary in summaries for e in summary.events if e.is_gpu],
        "keys": useful_keys(result),
        "is_large": sum(summary.rows for summary in summaries) > _LARGE_ROWS,
        "has_trials": (result.folder.path / SWEEP_REPORTS).exists(),
        "has_roofline": any(s.gpu and s.gpu.analysis == KERNELS for s in summaries),
        # A frame is native unless its module is among the first, or it is one of these kernels.
        "module_kinds": list(
            {m.name: _KINDS_OF_FRAME[m.kind] for m in modules if m.kind in _KINDS_OF_FRAME}.items()
        ),
        "kernels": list({f.name: 0 for f in functions if f.is_kernel and f.module == DYNAMIC}),
        "length_ns": lanes.length_ns(result),
        "search_dirs": list(map(str, result.folder.manifest.search.dirs)),
        "recording_notes": recording_notes(result),
        "stack_notes": cut_stack_notes(result),
    }
