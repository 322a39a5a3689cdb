"""The result folder: raw chunks, the index decoded from them, and the names laid over it.

The *raw data* is what the cards sent, and never changes. The *index* is decoded from it, and can be
built again at any time. An *overlay* gives each of an index's locations its function or its lines.
The *manifest*, result.json, lists the cards and remembers where to search.
"""
