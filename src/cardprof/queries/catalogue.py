"""Lists every table. It imports a table's request only when that is needed."""

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cardprof.queries.request import Request


@dataclass(frozen=True)
class Entry:
    """One table: where its request is defined, and how a user asks for it."""

    place: str  # The request's module in this folder, and its class.
    command: str = ""  # Also the method of `cardprof.Result`. Without one, only the viewer asks.
    # The flag that chooses this table in place of the command's first. It is an option of the
    # request if that has one of this name, and otherwise a switch.
    flag: str = ""

    @property
    def request(self) -> "type[Request]":
        module, name = self.place.split(".")
        found: type[Request] = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        return found


# By the name under which the viewer asks for the table.
TABLES = {
    "hotspots": Entry("profile.Hotspots", "report"),
    "top_down": Entry("profile.TopDown", "report", "top_down"),
    "callers": Entry("profile.Callers", "report", "callers"),
    "imbalance": Entry("profile.Imbalance", "report", "imbalance"),
    "annotation": Entry("code.Annotate", "annotate"),
    "binary": Entry("code.AnnotateBinary", "annotate", "binary"),
    "source": Entry("source.SourceAndAssembly"),
    "kernels": Entry("trace.Kernels", "kernels"),
    "api": Entry("trace.ApiCalls", "kernels", "api"),
    "transfers": Entry("trace.Transfers", "kernels", "transfers"),
    "launches": Entry("trace.Launches", "kernels", "instances"),
    "tasks": Entry("trace.Tasks", "kernels", "tasks"),
    "devices": Entry("trace.Devices", "kernels", "devices"),
    "counted_paths": Entry("trace.Bandwidth", "kernels", "bandwidth"),
    "roofline": Entry("trace.Roofline", "kernels", "roofline"),
    "memory": Entry("trace.Memory", "kernels", "memory"),
    "builds": Entry("trace.Builds", "kernels", "builds"),
    "trials": Entry("sweep.Trials", "kernels", "trials"),
    "transfer_paths": Entry("trace.TransferPaths"),
    "timeline": Entry("timeline.Timeline", "timeline"),
    "lanes": Entry("lanes.Lanes"),
    "advice": Entry("advice.Advice", "advise"),
    "diff": Entry("diff.Diff", "diff"),
    "diff_launches": Entry("diff.KernelDiff", "diff", "kernels"),
    "why": Entry("names.Why", "why"),
    "resolve": Entry("names.Resolve", "resolve"),
    "info": Entry("session.Info", "info"),
    "elapsed": Entry("causes.Elapsed"),
    "idle_causes": Entry("causes.IdleCauses"),
    "user_lines": Entry("causes.UserLines"),
    "linked": Entry("lanes.Linked"),
    "gap": Entry("lanes.Gap"),
    "outline": Entry("session.Outline"),
}


def commands() -> list[str]:
    """Returns the names of the commands that print a table, in the order of --help."""
    return list(dict.fromkeys(entry.command for entry in TABLES.values() if entry.command))
