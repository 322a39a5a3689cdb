"""Gives a location its function, or the reason why it has none.

An *explanation* is such a reason, with its fix and the files that were tried. The
terms *folded* and *clone* are defined in `folded.py` and `spellings.py`.
"""
