# Any change inside one rectangle, whose side scales with the image: 8x8 on digits.
version: 1
constraints:
  - occlusion: {}
