"""Runs on the card: launches programs, samples them and spools the data."""
