"""Readers for announcements of run-time code, one file a format."""
