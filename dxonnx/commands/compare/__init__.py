"""`compare`: measures strategies and criteria against each other."""
