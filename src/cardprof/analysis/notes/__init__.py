"""Notes: the sentences that go with a table, and say what its figures leave out.

A note about the recording (`recording`, `losses`) has *subjects*: the kinds of data that it bears
on. `queries.answer` adds it to every table that rests on one of them, and `info` and the exports
have all. An analysis adds only the notes about its own figures (`samples`, `names`).
"""
