"""The search for targets: each uncovered cell gets a search of its own, from the seed that is nearest to it."""
