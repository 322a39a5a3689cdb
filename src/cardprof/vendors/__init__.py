"""What the host knows of each vendor's GPUs, with a folder for each.

`common/vendors.py` lists them, and says what a folder holds. Only that file and the workbench's
compilers import them.
"""
