"""A text generator in a Hugging Face folder, which transformers runs in float32."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from dxonnx.converters.frameworks.job import Array, Job
from dxonnx.converters.frameworks.originals.base import Original
from dxonnx.converters.frameworks.samples import Spec
from dxonnx.converters.tf32 import without_tf32
from dxonnx.errors import ModelError
from dxonnx.lfs import refuse_pointer

_CACHE = "past_key_values"
_CACHE_ARGUMENTS = ("cache", "past_key_values")
"""transformers has renamed the argument, and the field of the answer with it."""
_GENERATORS = ("ForCausalLM", "LMHeadModel")


class PretrainedGenerator(Original):
    """A causal language model. Its cache goes in and out as an array of one object, whatever it is made of."""

    framework = "transformers"

    def __init__(self, module: Any) -> None:
        self._module = module
        self.device = module.device.type
        taken = inspect.signature(module.forward).parameters
        names = ["input_ids", *(name for name in ("attention_mask", "position_ids") if name in taken)]
        self.inputs = [Spec((None,), "int64", name) for name in names]
        self._cache_name = next((name for name in _CACHE_ARGUMENTS if name in taken), "")
        if self._cache_name:
            self.inputs.append(Spec((), "object", _CACHE))

    def run(self, feed: Mapping[str, Array], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        place = self._module.device
        given: dict[str, Any] = {name: torch.as_tensor(x, device=place) for name, x in feed.items() if name != _CACHE}
        if _CACHE in feed and feed[_CACHE].size:
            # transformers adds to a cache in place.
            given[self._cache_name] = copy.deepcopy(feed[_CACHE][0])
        keeps_cache = "present" in (outputs or ())
        with torch.no_grad(), without_tf32(place):
            answer = self._module(**given, use_cache=keeps_cache or self._cache_name in given)
        answers = {"logits": answer.logits.cpu().numpy()}
        if keeps_cache:
            answers["present"] = np.empty(1, object)
            answers["present"][0] = getattr(answer, self._cache_name)
        return answers

    def versions(self) -> dict[str, str]:
        return {self.framework: transformers.__version__, "torch": str(torch.__version__)}

    def moved_to(self, device: str) -> "PretrainedGenerator":
        return PretrainedGenerator(copy.deepcopy(self._module).to(device))


def load(folder: Path, job: Job) -> PretrainedGenerator:
    """Loads a folder without the network. Code that comes with it runs only if the job allows that."""
    for file in sorted(folder.iterdir()):
        refuse_pointer(file, ModelError)
    stated, _ = transformers.PretrainedConfig.get_config_dict(folder, local_files_only=True)
    kinds = stated.get("architectures") or []
    if kinds and not any(kind.endswith(_GENERATORS) for kind in kinds):
        problem = f"{job.name} holds a {kinds[0]}, and only a text generator's folder can be run as it is."
        raise ModelError(problem, "Name a function that loads it, as file.py:function with --allow-code.")
    if stated.get("auto_map") and stated.get("model_type") not in transformers.CONFIG_MAPPING:
        job.need_trust(folder, "a model with code of its own")
    loader: Any = transformers.AutoModelForCausalLM
    logging: Any = transformers.utils.logging
    shows_progress = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        module, loading = loader.from_pretrained(
            folder,
            dtype=torch.float32,
            local_files_only=True,
            trust_remote_code=job.allow_code,
            output_loading_info=True,
        )
    finally:
        if shows_progress:
            logging.enable_progress_bar()
    if missing := sorted(loading["missing_keys"]):
        # transformers makes up random weights for them.
        raise ModelError(f"{job.name} lacks the weights {missing[0]!r}.", "Download or save it again.")
    return PretrainedGenerator(module.eval())
