"""What runs a model and gives the verdicts: a file for each runtime."""
