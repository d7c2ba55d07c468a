"""`repair`: mends a copy that fails `diff`."""
