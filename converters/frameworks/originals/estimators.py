"""Fitted scikit-learn estimators and pipelines, among them XGBoost's and LightGBM's."""

import importlib
import pickle
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, NuSVC

from dxonnx.converters.frameworks.columns import as_text, columns_of, starts_from_text
from dxonnx.converters.frameworks.job import Array, Job
from dxonnx.converters.frameworks.originals.base import Original
from dxonnx.converters.frameworks.samples import Spec
from dxonnx.errors import ModelError

_FULL_TYPES: dict[type, str] = {np.float32: "float64", np.int64: "int64", object: "str"}
"""What an estimator takes, by what its export does."""
BOOSTING = ("xgboost", "lightgbm")
_TREE_MODULES = (*BOOSTING, "sklearn.tree", "sklearn.ensemble")


class Estimator(Original):
    """A fitted estimator. It has one input a column where it tells columns apart, and else one matrix."""

    framework = "sklearn"

    def __init__(self, estimator: Any, job: Job) -> None:
        self.estimator = estimator = getattr(estimator, "best_estimator_", estimator)
        self.takes_texts = starts_from_text(estimator)
        if not (self.takes_texts or hasattr(estimator, "n_features_in_")):
            raise ModelError(f"{job.name} isn't fitted on a table or on texts.", "Fit it first.")
        self.last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
        self.parts = [estimator, *estimator.get_params().values()]
        self.has_trees = any(type(part).__module__.startswith(_TREE_MODULES) for part in self.parts)
        self.columns = columns_of(estimator)
        self._named = any(column.named for column in self.columns)
        routes = any(isinstance(part, ColumnTransformer) or hasattr(part, "categories_") for part in self.parts)
        self.apart = self.takes_texts or len({column.dtype for column in self.columns}) > 1 or (self._named and routes)
        self._describe_inputs()
        self._describe_outputs()
        if any(column.is_words for column in self.columns):
            self.operators = (*self.operators, "Tokenizer")

    def _describe_inputs(self) -> None:
        # k-means refuses rows of another precision than it was fitted in.
        centres = [part.cluster_centers_ for part in self.parts if hasattr(part, "cluster_centers_")]
        self.precision = "f32" if any(each.dtype == np.float32 for each in centres) else "f64"
        if self.apart:
            used = [column for column in self.columns if column.used]
            self.inputs = [Spec((1,), _FULL_TYPES[column.dtype], column.name) for column in used]
            self.categories = {column.name: column.categories for column in used if column.categories}
        else:
            self.inputs = [Spec((len(self.columns),), _FULL_TYPES[self.columns[0].dtype], "input")]
            self.feature_names = tuple(column.name for column in self.columns if column.named)

    def _describe_outputs(self) -> None:
        """Works out its task, classes and outputs, which have the names that its export gives them."""
        estimator = self.estimator
        self._methods = {"variable": "predict" if hasattr(estimator, "predict") else "transform"}
        if is_regressor(estimator):
            self.task = "regression"
        elif hasattr(estimator, "predict"):
            both = {"label": "predict", "probabilities": "predict_proba"}
            self._methods = {name: method for name, method in both.items() if hasattr(estimator, method)}
        if is_classifier(estimator) and isinstance(estimator.classes_, np.ndarray):
            classes = estimator.classes_
            self.class_names = tuple(
                map(str, (classes.astype(int) if classes.dtype.kind in "bf" else classes).tolist())
            )
        if isinstance(self.last, SVC | NuSVC):
            self.operators = ("SVMClassifier",)

    def run(self, feed: Mapping[str, Array], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        table = self._table(list(feed.values()))
        with warnings.catch_warnings():
            # LightGBM makes up names for an array's columns, and then misses them.
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            answers = {name: getattr(self.estimator, self._methods[name])(table) for name in outputs or self._methods}
        return {name: _as_array(answer, name) for name, answer in answers.items()}

    def _table(self, batch: Sequence[Array]) -> Any:
        """Gives the inputs as the table that the estimator takes. Columns that it drops are zeros."""
        if self.takes_texts:
            return batch[0][:, 0].tolist()
        if self.apart:
            used = [column for column in self.columns if column.used]
            cells = {
                column.name: as_text(x[:, 0], column) if column.dtype is object else x[:, 0]
                for column, x in zip(used, batch, strict=True)
            }
            zeros = np.zeros(len(batch[0]), np.int64)
            frame = pd.DataFrame({column.name: cells.get(column.name, zeros) for column in self.columns})
        else:
            frame = pd.DataFrame(batch[0], columns=[column.name for column in self.columns])
        if self.precision == "f32":
            frame = frame.astype(dict.fromkeys(frame.select_dtypes("number"), np.float32))
        # A booster that was fitted on pandas' categories takes their numbers only in an array.
        return frame if self._named and package_of(self.estimator) not in BOOSTING else frame.to_numpy()

    def versions(self) -> dict[str, str]:
        others = [name for name in BOOSTING if name in map(package_of, self.parts)]
        return {self.framework: sklearn.__version__} | {n: importlib.import_module(n).__version__ for n in others}

    def contents(self) -> bytes | None:
        try:
            return pickle.dumps(self.estimator)
        except (pickle.PicklingError, AttributeError, TypeError):
            return None


def load(estimator: Any, job: Job) -> Estimator:
    return Estimator(estimator, job)


def package_of(part: Any) -> str:
    """Gives the name of the top-level package that defines an object's class."""
    return str(type(part).__module__.partition(".")[0])


def _as_array(answer: Any, name: str) -> Array:
    array = np.asarray(answer.toarray() if hasattr(answer, "toarray") else answer)
    # An export holds classes such as True or 1.0 as whole numbers.
    return array.astype(np.int64) if name == "label" and array.dtype.kind in "bf" else array
