"""Getting windows to the station, from a broker or from a card."""
