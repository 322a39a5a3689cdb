"""Runs on the host: starts sessions on cards and stores what they send."""
