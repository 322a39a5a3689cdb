"""The command line. It parses arguments and prints; `queries` and `recording` do the work.

- A *table command*, such as `report`, is made by tables.py from the catalogue in `queries`.
- Every other command has a file in commands/.
- An *operand* is an argument that is not a flag, such as RESULT.
- A *form* is the value of --format.
"""
