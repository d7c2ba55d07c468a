"""The stage of `--prove`: it takes the seeds that the search leaves without a finding to `dxonnx.proofs`."""
