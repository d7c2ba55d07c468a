"""The constraints on texts. Each keeps a text readable."""
