"""The searches that change a table row feature by feature, and go by the runtimes' scores alone."""
