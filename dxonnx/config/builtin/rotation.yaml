# A turn of at most 10 degrees.
version: 1
constraints:
  - rotation: {max: 10}
