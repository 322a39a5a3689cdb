"""cardprof: a profiler for code that runs on accelerator cards.

The public surface is the command line, the .proto contracts and the stored formats. Every Python
module below this one is private. The agent imports this file on cards that lack the host's
dependencies, so it imports nothing.
"""

__version__ = "0.1.0"
