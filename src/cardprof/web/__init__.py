"""The viewer of `cardprof view`, and the HTML report of `cardprof export`.

- The *page* is the JavaScript in static/. A *view* is one of its tabs, with a file in views/.
- A *question* is the JSON with which the page asks for a table, and the *answer* is that table.
- The *report* is the page in one file, with the answers to its usual questions stored inside.
"""
