"""Sound files: finding them, decoding them, and reading their start times."""
