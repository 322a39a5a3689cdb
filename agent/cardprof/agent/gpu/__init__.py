"""Traces and samples GPUs, with a folder for each vendor.

A *vendor* is the maker of a GPU and of its driver. `interface` says what a vendor's folder
provides, and `vendors` lists the folders. The rest of the agent calls only `vendors`.
"""
