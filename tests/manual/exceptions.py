"""The manual's commands that are not run as they stand. Each key is a regular expression, searched for in a command."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Excuse:
    reason: str
    run_by: str | None = None
    """The test, as `file::name`, or the script that does run such a command."""


#: These are only parsed.
NOT_RUN = {
    r"\bpip install ": Excuse("It installs.", "tests/system/test_packaging.py::test_the_commands_run_once_installed"),
    r"^tools/test\b": Excuse("It runs these tests.", ".ci/run"),
    r"^tools/cpu-env ": Excuse("It downloads torch."),
    r"--ray ray://": Excuse(
        "It needs a cluster.",
        "tests/system/test_ray.py::test_a_machine_outside_the_cluster_searches_through_ray_client",
    ),
    r"^docker ": Excuse("It needs Docker and a registry."),
    r"-m benchmarks\.": Excuse("A benchmark takes minutes to hours, and most download models."),
    r"sample_models\.imagenet ": Excuse("It downloads three models.", "tests/real/test_recipes.py::test_imagenet"),
    r"sample_models\.driving ": Excuse(
        "It fails unless it has trained for minutes.", "tests/real/test_recipes.py::test_driving"
    ),
    r"^dxonnx convert (m\.keras|saved/) ": Excuse(
        "TensorFlow has an environment of its own.", "tests/frameworks/test_convert.py::test_keras_and_saved_models"
    ),
    r"^dxonnx convert flax_net": Excuse("So has JAX.", "tests/frameworks/test_convert.py::test_jax"),
}

#: These would take long, and run with further flags, which beat their own.
SHORTENED = {
    r"sample_models\.scenes ": "--scenes 64 --epochs 1",
    r"sample_models\.(lenets|pdf) |sample_models\.android TUANDROMD": "--epochs 3",
    r"^dxonnx fuzz (lenets|imagenet|dave|pdf|apps|drebin|scenes)/": "--limit 4 --steps 10",
    r"sample_models\.android --generated ": "--apps 600 --features 3000 --epochs 20",
    r"^dxonnx compare .* --mutants 0$": "--limit 4 --steps 5 --rng-seed 0",
    # The stand-in's 20 digits can't show that the accuracy holds. The tests of training have this run on 2,000.
    r"^dxonnx retrain ": "--max-accuracy-drop 1",
    # The stand-in's 100 digits are too few for the check of classes.
    r"^dxonnx audit .*--junit ": "--kind dead --no-robustness",
    r"^dxonnx audit v2\.onnx ": "--kind trigger --no-robustness",
    r"^dxonnx fuzz .*(--shard \d/2 |--max-seed-rate 0\.02$)": "--steps 3",
}

#: A page is skipped from the first such command on, where the package is missing.
NEEDS = {
    r"@openvino": "openvino",
    r"-m dxonnx\.sample_models\.|^dxonnx convert (net\.py|m\.pt2)": "onnxscript",
}


def _matches(table, command):
    return [value for pattern, value in table.items() if re.search(pattern, command.text)]


def is_not_run(command):
    return bool(_matches(NOT_RUN, command))


def shortening(command):
    return " ".join(_matches(SHORTENED, command)).split()


def packages(command):
    return _matches(NEEDS, command)
