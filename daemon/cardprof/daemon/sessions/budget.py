"""Bounds what a daemon's sessions may do at once, so that its memory does not grow with them."""

import threading

# A stream that gets none of these is only stored for now, and decoded at its end.
live_decoders = threading.Semaphore(6)
finishing = threading.Semaphore(2)
