# The LeNets, under the paper's three image constraints and bounded noise. Amounts are grey levels and pixels.
version: 1
models:
  default: {divide: 255}
constraints:
  - lighting: {max: 64}
  - occlusion: {size: [8, 8]}
  - dirt: {size: [2, 2], count: 6}
  - noise: {linf: 16}
