"""perf.data, in its file and pipe forms."""
