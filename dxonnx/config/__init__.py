"""From YAML to typed settings."""

from dxonnx.config.loading import ConfigSource, load_config, named_constraints, override
from dxonnx.config.settings import Config

__all__ = ["Config", "ConfigSource", "load_config", "named_constraints", "override"]
