"""Reading label files into a data set, and splitting it into folds. Start reading at `dataset.py`."""
