"""Decides which samples and spans a table is about."""
