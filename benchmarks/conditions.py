"""The figures and pictures of the weather and camera conditions: `python -m benchmarks.conditions --help`."""

import csv
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import dxonnx
from benchmarks import common
from benchmarks.domains import JOBS
from dxonnx.cli import console
from dxonnx.commands.fuzz.report.summary import summarise
from dxonnx.commands.sweep.report import Sweep
from dxonnx.config.condition_specs import CONDITION_SPECS
from dxonnx.constraints import build_constraint
from dxonnx.inputs.form import InputSpec

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
WEATHER = ["fog", "rain", "snow", "shadow", "glare"]
TILE = 176
CAPTION = 26
COLOURS = ("#2563c9", "#d9730d", "#1b9e77")
"""Those of the reports."""


@click.group()
def main() -> None:
    common.RESULTS.mkdir(parents=True, exist_ok=True)


@main.command()
def driving() -> None:
    """Sweep and then search the DAVE models in bad weather."""
    job = JOBS["driving"]()
    with (common.data() / "driving/steering.csv").open() as file:
        angles = {row["frame_id"]: float(row["steering_angle"]) for row in csv.DictReader(file)}
    labels = [angles[path.stem] for path in job["seeds"]]
    result = dxonnx.sweep(**job, labels=labels, conditions=WEATHER, out=common.RESULTS / "weather", overwrite=True)
    console.show(result.summary())
    run = dxonnx.fuzz(**job, constraints=WEATHER, steps=32, out=common.RESULTS / "runs/weather", overwrite=True)
    console.show(summarise(run))
    dxonnx.replay(run, expect="reproduced").check()


@main.command()
@click.argument("photo", type=FILE)
def gallery(photo: Path) -> None:
    """Draw PHOTO under every condition, at severities 1, 3 and 5."""
    seed = np.asarray(ImageOps.fit(Image.open(photo).convert("RGB"), (TILE, TILE)))
    strips = {"untouched": seed}
    for kind in CONDITION_SPECS:
        condition = build_constraint({kind: {}}, InputSpec("image", seed.shape, "uint8", 0, 255, 1))
        moves = (condition.at_severity(severity, np.random.default_rng(0)) for severity in (1, 3, 5))
        strips[kind] = np.hstack([condition.drawn(seed, move) for move in moves])
    width = 3 * TILE + CAPTION
    page = Image.new("RGB", (2 * width - CAPTION, 6 * (TILE + CAPTION)), "white")
    for place, (name, strip) in enumerate(strips.items()):
        column, row = divmod(place, 6)
        left, top = column * width, row * (TILE + CAPTION)
        ImageDraw.Draw(page).text((left, top + 5), name, "black", ImageFont.load_default(16))
        page.paste(Image.fromarray(strip), (left, top + CAPTION))
    page.save(common.RESULTS / "conditions.jpg", quality=85)


@main.command()
@click.argument("sweep_json", type=FILE)
def curves(sweep_json: Path) -> None:
    """Plot the curves of a sweep, without its pictures."""
    from matplotlib import pyplot, ticker

    result = Sweep.model_validate_json(sweep_json.read_text())
    count = len(result.conditions)
    figure, axes = pyplot.subplots(
        1, count, figsize=(3.4 * count, 3.2), sharey=True, layout="constrained", squeeze=False
    )
    for condition, axis in zip(result.conditions, axes.flat, strict=True):
        for place, (model, colour) in enumerate(zip(result.models, COLOURS, strict=False)):
            rows = result.curve(condition, model.name)
            axis.plot([row.kept for row in rows], "o-", color=colour, label=f"{model.name} keeps its clean answer")
            if place:
                axis.plot(
                    [row.agreement for row in rows], "--", color=colour, label=f"agrees with {result.models[0].name}"
                )
        axis.set(title=condition, xlabel="severity", ylim=(0, 1.04))
        axis.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(axis="y", color="#dde2e9")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(common.RESULTS / "sweep.png", dpi=110)


if __name__ == "__main__":
    main()
