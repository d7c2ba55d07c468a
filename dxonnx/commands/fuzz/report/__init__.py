"""The report on a search's run: its summary, its HTML page and its JUnit cases."""
