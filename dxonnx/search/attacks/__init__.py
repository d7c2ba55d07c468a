"""The attacks that several strategies share: a file for each."""
