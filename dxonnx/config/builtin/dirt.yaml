# Up to six black rectangles, whose side scales with the image: 2x2 on digits.
version: 1
constraints:
  - dirt: {count: 6}
