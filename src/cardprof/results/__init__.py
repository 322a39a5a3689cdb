"""The result folder: raw chunks, the index decoded from them, and the names laid over it."""
