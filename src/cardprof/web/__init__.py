"""The viewer, and the report that is made of it."""
