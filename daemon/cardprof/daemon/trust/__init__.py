"""Decides which cards and users this host trusts."""
