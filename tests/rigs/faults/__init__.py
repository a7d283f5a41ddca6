"""Sensors, a broker and a station under random faults, in simulated time. Start with `episode.py`.

The daemon's pipeline, the publisher's and the collector's loops and both SQLite databases are the product's.
Threads and clocks (`scheduler.py`), paho and the broker (`broker.py`), and the microphone, the model and the
card (`boards.py`) are models. `oracle.py` keeps its own record of what was heard, and judges the station.
"""
