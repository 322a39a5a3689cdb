"""What searches found for a result, kept in its `found/` folder.

A search directory may be gone by the next search, and the index may be rebuilt at any time. So
what was found is *kept* outside the index, by module and offset and never by the index's numbering.
An *overlay* gives each location of one index a value: its function, or its lines. A value's *rank*
says how good its source was, so that a poorer source never replaces it.
"""
