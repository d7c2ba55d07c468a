"""`coverage`: measures how much of a model some inputs reach."""
