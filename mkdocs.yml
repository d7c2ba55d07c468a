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
      - Checking a copy: diff.md
      - Quantized models: quantized.md
      - Why a copy fails: causes.md
      - Repairing a copy: repair.md
      - Originals and runtimes: runtimes.md
      - A vendor's model: vendor-models.md
      - Auditing a version: audit.md
      - Findings and the search: search.md
      - Reading a report: report.md
      - Weather and cameras: sweep.md
      - Properties: properties.md
      - CI: ci.md
      - Long runs and many machines: scaling.md
      - Coverage: coverage.md
      - Training: training.md
      - Extending dxonnx: extending.md
      - Kinds of model:
          - Tables: tables.md
          - Tree ensembles: trees.md
          - Text: text.md
          - Sound and streams: sound.md
          - Taggers, readers and rerankers: words.md
          - Embeddings: embeddings.md
          - Detectors: detection.md
          - Segmenters: segmentation.md
          - Free sizes: sizes.md
  - Reference:
      - Commands: commands.md
      - Config: config.md
      - Seeds: seeds.md
      - Constraints: constraints.md
      - Tasks: tasks.md
      - Run folder: run-folder.md
      - Python: python.md
      - Operators: operators.md
      - Glossary: glossary.md
      - Architecture: architecture.md
  - Measurements:
      - Performance: performance.md
      - Taggers, readers and rerankers: measurements/words.md
      - Sound and bytes: measurements/sound.md
      - Expected loss: measurements/losses.md
      - Free sizes: measurements/sizes.md
      - Finding causes: measurements/causes.md
      - Sound and defective versions: measurements/audit.md
      - Which criterion: which-criterion.md
      - DeepXplore's experiments: paper.md
      - The paper's domains:
          - Digits: domains/digits.md
          - ImageNet: domains/imagenet.md
          - Driving: domains/driving.md
          - PDF malware: domains/pdf.md
          - Android malware: domains/android.md
