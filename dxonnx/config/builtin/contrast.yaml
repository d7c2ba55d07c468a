# Up to 30% more or less contrast.
version: 1
constraints:
  - contrast: {max: 0.3}
