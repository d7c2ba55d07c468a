# The DAVE models, under the paper's steering rule and its three image constraints.
version: 1
input:
  resize: [100, 100]
models:
  default: {divide: 255}
oracle:
  # Two angles are more than 0.2 radians apart, and the models don't all turn the same way.
  regression: {tolerance: 0.2, opposite_signs: true}
constraints:
  - lighting: {max: 64}
  - occlusion: {size: [20, 20]}
  - dirt: {size: [4, 4], count: 10}
