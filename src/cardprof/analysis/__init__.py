"""Works out the tables that every front end shows, from a result's index and names.

A *table* has columns, rows and *notes*: sentences that say what its figures leave out. `select`
chooses the samples, `sums` adds them up, and each other folder makes one family of tables.
"""
