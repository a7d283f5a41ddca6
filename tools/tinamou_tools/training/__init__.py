"""Labelled recordings to bundles. Start reading at `train.py`."""
