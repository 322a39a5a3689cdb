"""Reads the announcements of run-time code, with one file for each format.

A *reader* is fed a stream's bytes, and yields *events*: code was loaded, was unloaded, or appeared
at a time that is known only roughly. A *window* is the two times between which bytes were written.
"""
