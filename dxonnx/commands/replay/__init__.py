"""`replay`: judges a run's findings again."""
