"""Reaches, checks and installs the cards' agents."""
