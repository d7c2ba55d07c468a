# Up to 30% brighter or darker.
version: 1
constraints:
  - brightness: {max: 0.3}
