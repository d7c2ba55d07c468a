# A move by whole pixels, which scales with the image: 2 on digits.
version: 1
constraints:
  - shift: {}
