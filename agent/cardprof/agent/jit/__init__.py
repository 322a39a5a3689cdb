"""Ways in which a running program announces code that it made, one file each."""
