# Small changes anywhere: 16 levels of 255 on digits, less on large images.
version: 1
constraints:
  - noise: {}
