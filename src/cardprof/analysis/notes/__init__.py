"""Notes: the sentences that go with a table, and say what its figures leave out.

A note about the recording (`recording`, `losses`) holds for every table of a result, and
`queries.answer` adds it. An analysis adds only the notes about its own figures (`samples`,
`names`).
"""
