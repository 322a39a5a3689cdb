"""The tables that every front end renders."""
