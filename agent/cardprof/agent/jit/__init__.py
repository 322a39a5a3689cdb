"""Ways in which a running program announces code that it made, one file each.

An *announcement* gives the address and the name of a piece of code. A *stream* is one process's
announcements in one format. `sources/announcements.py` lists the streams and reads them. `java` and
`node` choose the options that make those runtimes announce their code.
"""
