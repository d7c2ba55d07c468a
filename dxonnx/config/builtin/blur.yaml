# A Gaussian blur of at most one pixel.
version: 1
constraints:
  - blur: {sigma: 1}
