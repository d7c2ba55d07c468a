"""The models under test. Only `gradients` and `layers` import torch."""
