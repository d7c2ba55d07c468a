"""What an input is held to."""
