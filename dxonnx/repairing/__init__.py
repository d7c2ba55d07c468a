"""`repair`: finds what to calibrate again or put back in float, so that a copy is the same model as its original."""
