"""The little that both the card and the host need."""
