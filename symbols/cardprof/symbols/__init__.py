"""Turns a module and an offset into a name, or into the reason why there is none."""
