"""Compares two results.

A change is *significant* if it exceeds both *chance*, which is what sampling alone could cause, and
the *allowance* for what two runs of one program differ by. The *gate* is `--fail-above`.
"""
