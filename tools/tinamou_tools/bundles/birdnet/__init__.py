"""Making a bundle from BirdNET. Start reading at `importing.py`."""
