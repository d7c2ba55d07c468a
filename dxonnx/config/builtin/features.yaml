# Any table: types and ranges come from the seeds, and the run says what it assumed.
version: 1
constraints:
  - features: {}
