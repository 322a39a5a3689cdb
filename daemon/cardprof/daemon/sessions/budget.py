"""Bounds what a daemon's sessions may do at once, so that its memory does not grow with them."""

import threading

# Streams that are decoded as they arrive. Any further one is only stored, and decoded at its end.
live_decoders = threading.Semaphore(6)
# Streams of that second kind that are being decoded, and windows that are being made.
FINISHERS = 2
finishing = threading.Semaphore(FINISHERS)
