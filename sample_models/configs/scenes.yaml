# A detector and a segmenter of MNIST digits in 96x96 scenes.
models:
  default: {divide: 255}
constraints:
  - noise: {linf: 8}
