# The Android classifiers on TUANDROMD: add at most five manifest features, and leave the API calls alone.
version: 1
input: {label: Label}
constraints:
  - features:
      max_changed: 5
      rules:
        - {match: "*", type: binary, may: increase}
        - {match: "L*/*", may: stay}
