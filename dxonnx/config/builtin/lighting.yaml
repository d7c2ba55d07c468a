# One shift for every pixel, of at most 64 levels of 255.
version: 1
constraints:
  - lighting: {}
