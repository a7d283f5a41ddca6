"""BirdNET as a bundle. `importing.py` shows the whole of it."""
