# ImageNet classifiers. All see one resize and crop, since resizing alone can make equal models disagree.
version: 1
input:
  resize: 256
  crop: [224, 224]
constraints:
  - lighting: {max: 64}
  - occlusion: {size: [50, 50]}
  - dirt: {size: [10, 10], count: 10}
  - noise: {linf: 8}
# The recipe adds a line for each model that it exports, so this section stays last.
models:
  default: {divide: 255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
