"""Builds what a search needs from a session: devices, torch forms, profiles and constraints."""
