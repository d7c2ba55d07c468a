"""Reads seeds into their stored form, and writes findings back in the form that the seeds came in."""
