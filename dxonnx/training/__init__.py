"""Findings put to use: as training data, to fine-tune a model, and to find mislabelled training samples."""
