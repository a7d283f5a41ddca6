"""Tables that people type or save, and tables for a terminal."""
