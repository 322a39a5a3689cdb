"""The inside of a function: its instructions, blocks, loops and source, with their samples."""
