"""Keeps what a session records on the card, until the host has it."""
