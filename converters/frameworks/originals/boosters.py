"""XGBoost's and LightGBM's own boosters and files. Their scikit-learn classes are estimators like any other."""

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx.converters.frameworks.job import Array, Job
from dxonnx.converters.frameworks.originals.base import Original
from dxonnx.converters.frameworks.samples import Spec
from dxonnx.errors import ModelError


class Booster(Original):
    """Boosted trees that take one matrix, with a category as its number. A classifier also gives a label."""

    has_trees = True

    def __init__(self, booster: Any, width: int, names: Sequence[str], classes: int) -> None:
        self.booster = booster
        self.width = width
        self.inputs = [Spec((width,), "float64", "input")]
        self.feature_names = tuple(names)
        self.task = "classification" if classes else "regression"
        self.class_names = tuple(map(str, range(classes))) or None

    @abstractmethod
    def _predict(self, rows: Array) -> Array:
        """Gives the values or the probabilities."""

    def run(self, feed: Mapping[str, Array], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        (rows,) = feed.values()
        scores = self._predict(rows).reshape(len(rows), -1)
        if not self.class_names:
            return {"variable": scores}
        probabilities = np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores
        return {"label": probabilities.argmax(axis=1), "probabilities": probabilities}


class XGBoost(Booster):
    """An `xgboost.Booster` as an original."""

    framework = "xgboost"

    def __init__(self, booster: Any) -> None:
        learner = json.loads(booster.save_config())["learner"]
        self._objective = learner["objective"]["name"]
        binary = self._objective in ("binary:logistic", "binary:hinge")
        classes = 2 if binary else int(learner["learner_model_param"]["num_class"])
        # After early stopping, XGBoost's scikit-learn classes leave out the last trees, and a plain booster doesn't.
        if booster.attr("scikit_learn") and booster.attr("best_iteration"):
            booster = booster[: booster.best_iteration + 1]
        super().__init__(booster, booster.num_features(), booster.feature_names or (), classes)

    def _predict(self, rows: Array) -> Array:
        import xgboost

        types = self.booster.feature_types
        matrix = xgboost.DMatrix(rows, feature_types=types, enable_categorical=True)
        if self._objective != "multi:softmax":
            return np.asarray(self.booster.predict(matrix, validate_features=False))
        # That objective gives only the class.
        margins = self.booster.predict(matrix, output_margin=True, validate_features=False)
        shares = np.exp(margins - margins.max(axis=1, keepdims=True))
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    def versions(self) -> dict[str, str]:
        import xgboost

        return {self.framework: xgboost.__version__}

    def contents(self) -> bytes:
        return bytes(self.booster.save_raw())


class LightGBM(Booster):
    """A `lightgbm.Booster` as an original."""

    framework = "lightgbm"
    precision = "f64"

    def __init__(self, booster: Any) -> None:
        model = booster.dump_model(num_iteration=1)
        objective = model.get("objective", "").partition(" ")[0]
        classes = {"binary": 2, "multiclass": model["num_class"], "multiclassova": model["num_class"]}.get(objective, 0)
        names = booster.feature_name()
        super().__init__(booster, len(names), () if names[0] == "Column_0" else names, classes)

    def _predict(self, rows: Array) -> Array:
        return np.asarray(self.booster.predict(rows))

    def versions(self) -> dict[str, str]:
        import lightgbm

        return {self.framework: lightgbm.__version__}

    def contents(self) -> bytes:
        return str(self.booster.model_to_string()).encode()


def load(source: Any, job: Job) -> Booster:
    """Loads a live booster, XGBoost's `.json` or `.ubj`, or LightGBM's `.txt`. None of these files can run code."""
    if not isinstance(source, Path):
        return LightGBM(source) if hasattr(source, "model_to_string") else XGBoost(source)
    if source.suffix.lower() == ".txt":
        return LightGBM(_read_lightgbm(source))
    return XGBoost(_read_xgboost(source))


def _read_lightgbm(path: Path) -> Any:
    import lightgbm

    text = path.read_text(encoding="utf-8-sig")
    # LightGBM ends the whole process on a file that is cut off.
    whole = "\nend of trees" in text and ("\nparameters:" not in text or "\nend of parameters" in text)
    if not (text.startswith("tree\n") and whole):
        raise ModelError(f"{path} is cut off, or not a LightGBM model.", "Give a file from Booster.save_model.")
    return lightgbm.Booster(model_str=text)


def _read_xgboost(path: Path) -> Any:
    import xgboost

    data = path.read_bytes()
    if not (data.startswith(b"{") and b"learner" in data and data.rstrip().endswith(b"}")):
        raise ModelError(f"{path} is cut off, or not an XGBoost model.", "Give a file from save_model.")
    return xgboost.Booster(model_file=bytearray(data))
