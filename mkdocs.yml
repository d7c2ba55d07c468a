# `mkdocs serve` shows the manual, and `mkdocs build` writes it to site/.
site_name: dxonnx
strict: true
theme:
  name: readthedocs
  # It would be fetched from another site.
  highlightjs: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Contents: index.md
      - Installing: install.md
      - Tutorial: tutorial.md
  - Guides:
      - Is this copy the same model?:
          - Checking a copy: diff.md
          - Quantized models: quantized.md
          - Why a copy fails: causes.md
          - Repairing a copy: repair.md
          - Exporting to ONNX: convert.md
          - Originals and runtimes: runtimes.md
      - Is this model sound?:
          - Auditing a version: audit.md
          - A vendor's model: vendor-models.md
          - Weather and cameras: sweep.md
          - Properties: properties.md
          - VNN-LIB properties: verify.md
      - Where do these models disagree?:
          - The search: search.md
          - Reading a report: report.md
          - Proofs: proofs.md
          - Coverage: coverage.md
          - Training: training.md
      - In your pipeline:
          - CI: ci.md
          - Long runs and many machines: scaling.md
          - Extending dxonnx: extending.md
      - Kinds of model:
          - Tables: tables.md
          - Tree ensembles: trees.md
          - Text: text.md
          - Taggers, readers and rerankers: words.md
          - Text generation: generation.md
          - Embeddings: embeddings.md
          - Sound and streams: sound.md
          - Detectors: detection.md
          - Segmenters: segmentation.md
          - Free sizes: sizes.md
  - Reference:
      - Commands: commands.md
      - Config: config.md
      - Seeds: seeds.md
      - Models: models.md
      - Constraints: constraints.md
      - Tasks: tasks.md
      - Verdicts: verdicts.md
      - Strategies: strategies.md
      - Coverage criteria: criteria.md
      - Results: results.md
      - Run folder: run-folder.md
      - Python: python.md
      - Operators: operators.md
      - Glossary: glossary.md
      - Architecture: architecture.md
  - Measurements:
      - Performance: performance.md
      - Expected loss: measurements/losses.md
      - Causes and repairs: measurements/causes.md
      - Sound and defective versions: measurements/audit.md
      - Proofs: measurements/proofs.md
      - VNN-LIB: measurements/verify.md
      - Coverage: measurements/criteria.md
      - Training: measurements/training.md
      - DeepXplore's experiments: measurements/paper.md
      - Kinds of model:
          - Tables and trees: measurements/tables.md
          - Text classifiers and embedders: measurements/text.md
          - Taggers, readers and rerankers: measurements/words.md
          - Text generation: measurements/generation.md
          - Sound and bytes: measurements/sound.md
          - Detectors and segmenters: measurements/vision.md
          - Free sizes: measurements/sizes.md
          - Bad weather: measurements/weather.md
      - The paper's domains:
          - Digits: domains/digits.md
          - ImageNet: domains/imagenet.md
          - Driving: domains/driving.md
          - PDF malware: domains/pdf.md
          - Android malware: domains/android.md
