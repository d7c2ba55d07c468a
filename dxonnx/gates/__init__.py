"""The checks that turn a run's figures into a pass, a failure, or "could not tell"."""
