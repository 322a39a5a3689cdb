"""Runs sessions on cards, and keeps their results."""
