"""The commands that are not made from the catalogue of tables, a file for each.

Each file defines `command`, and is listed in main.py. members.py is shared by `card` and `user`.
"""
