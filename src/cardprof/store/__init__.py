"""A store: a folder or a bucket of Parquet files, which many cards fill for months.

A *window* is one card's named samples of one stretch of time, added up by thread and stack. The
windows of a session are numbered from 0. A *part* is a file in each table, and holds one window or
a run of them. A *frame* is a location with its name. docs/reference/store-format.md has the layout.

Only `times.py` and `engines` can be imported without the extra `store`.
"""
