"""What the host knows of each vendor's GPUs, with a folder for each.

`common/vendors.py` lists them, and says what a folder holds. Nothing else imports them.
"""
