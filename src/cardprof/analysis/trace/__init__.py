"""The tables of kernels, transfers, API calls, tasks and devices.

A *call* is the program's call of an API. A *command* is the work that a call gave to a device: a
launch, a transfer or a synchronisation. A *shape* is a launch's work sizes. A *cell* is the sum of
some rows that no table tells apart. A *group* is the rows behind one row of a table.
"""
