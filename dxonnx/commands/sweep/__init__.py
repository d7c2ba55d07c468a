"""`sweep`: follows the models' answers as a condition gets worse."""
