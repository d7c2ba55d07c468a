"""Finds the groups of rows in a table on which models disagree."""
