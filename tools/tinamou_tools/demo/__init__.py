"""A sensor, a broker and a station on one machine."""
