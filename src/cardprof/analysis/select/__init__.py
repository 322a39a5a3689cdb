"""Decides which samples and spans a table is about.

A *key* is a property to group or filter by. A *sample key*, such as `thread`, has one value for a
sample, and a *code key*, such as `function`, has one for each frame of its stack. A *label* is a
number that stands for the values of some keys. A *selection* is the user's filters. A *span* is a
task, frame or launch with a start and an end; `Samples.span` is the rows of the selected time.

A selection means the same in every table, export and view:
- Its *window* is the selected time. A list shows a span whole, and a sum takes its part inside.
- A command belongs to the thread, task and frame in which it was enqueued. A device's gap belongs
  to the thread that enqueued the next command.
- A filter narrows a table or is refused, and parts add up to the whole.
"""
