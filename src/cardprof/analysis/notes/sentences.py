"""The notes' earlier names, for the callers that have yet to move."""

from cardprof.analysis.notes.losses import loss_notes as on_losses
from cardprof.analysis.notes.recording import recording_notes as on_recording
from cardprof.analysis.notes.wording import quoted_path, some

__all__ = ["on_losses", "on_recording", "quoted_path", "some"]
