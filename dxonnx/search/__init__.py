"""The one batched loop, and the strategies that plug into it."""
