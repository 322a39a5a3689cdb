"""For the summary after `record`, until that has moved."""

from cardprof.cli.render.layouts import print_findings

__all__ = ["print_findings"]
