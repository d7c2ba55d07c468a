"""The gates that a search's run is held to: fixed limits, and a baseline."""
