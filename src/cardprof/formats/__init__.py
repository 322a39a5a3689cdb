"""Other tools' files, one file a format."""
