"""Keeps what a session records on the card, until the host has it.

A *record* is one small message, such as a mapping or a note. The *journal* gathers records into
*chunks*, which are compressed and numbered. The *spool* keeps chunks on disk, in files called
*segments*, until the host acknowledges them.
"""
