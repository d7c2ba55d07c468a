"""`dxonnx.retrain`: fine-tunes an ONNX file on its training data and some findings."""

from dxonnx.commands.arguments import DeviceName, Location, grants_libraries
from dxonnx.commands.fuzz.run import Run, as_run
from dxonnx.commands.training.retraining import Figure, Retrained, RetrainRequest, retrain_model
from dxonnx.commands.training.tuning import Schedule
from dxonnx.config import ConfigSource, load_config
from dxonnx.errors import ConfigError
from dxonnx.events import EventLog, Listener
from dxonnx.inputs.reading import SeedSource
from dxonnx.model_files.libraries import Libraries
from dxonnx.model_files.reader import ModelSource, open_files
from dxonnx.outputs import Claim

__all__ = ["Figure", "Retrained", "retrain"]


@grants_libraries
def retrain(
    model: ModelSource,
    *,
    train: SeedSource,
    findings: Location | Run | SeedSource,
    out: Location,
    test: SeedSource = None,
    config: ConfigSource = None,
    epochs: int = 1,
    learning_rate: float = 2e-3,
    batch_size: int = 128,
    share: float = 0.5,
    refresh: bool = True,
    max_accuracy_drop: float = 0.0,
    rng_seed: int = 0,
    junit: Location | None = None,
    overwrite: bool = False,
    device: DeviceName = "auto",
    op_libraries: Libraries = None,
    on_event: Listener | None = None,
) -> Retrained:
    """Writes the model's graph with new weights to `out`, if held-out data shows that it has kept its accuracy.

    `findings` is a run, or any labelled inputs, and makes up `share` of each batch. With `refresh`, a run's
    findings are aimed again at the changing weights, under their own constraints. Accuracy is measured on
    `test`, else on the `x_test` of a `.npz`, else on a part of `train` that is held out. It may drop by
    `max_accuracy_drop`, or a regressor's mean squared error may rise by that share.
    """
    with Claim(files=[out], junit=junit, overwrite=overwrite, inputs=[model, train, test, findings, config]) as claim:
        is_in_range = learning_rate > 0 and 0 <= share < 1 and min(rng_seed, max_accuracy_drop) >= 0
        if min(epochs, batch_size) < 1 or not is_in_range:
            raise ConfigError("The training settings are out of range.", "Use positive ones, and a `share` below 1.")
        (file,) = open_files(model)
        request = RetrainRequest(
            file=file,
            train=train,
            test=test,
            findings=as_run(findings) or findings,
            config=load_config(config, on_event),
            schedule=Schedule(epochs, learning_rate, batch_size, share, rng_seed),
            refresh=refresh,
            max_accuracy_drop=max_accuracy_drop,
            out=out,
            overwrite=overwrite,
            device=device,
        )
        return retrain_model(request, EventLog(on_event)).publish(claim)
