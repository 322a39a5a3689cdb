"""The one way to a result's tables: a request in, a table with its notes out.

    table = answer(result, Hotspots(group_by=("thread",)))

A *request* is a frozen value that says which table is wanted. There is one class for each table,
in a file for each subject. An *option* is a field of a request that a user can set. The
*catalogue* lists the requests, and says which command or flag chooses each.

The command line, the Python API and the viewer make their flags, keywords and questions from the
catalogue and the options, and only render what `answer` returns. So a new table is a request and a
line in the catalogue, and a new flag is a field.
"""
