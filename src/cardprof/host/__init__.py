"""The host's folders and settings."""
