"""`augment`, `retrain` and `trace`: put findings to use in training."""
