"""The flags that several commands share. Each has the name of the library's argument."""

from pathlib import Path
from typing import Any

import click

from dxonnx.cli.help_layout import Decorator, Topic, topic
from dxonnx.strategy_names import STRATEGY_NAMES
from dxonnx.task_table import TASK_TABLE

PATH = click.Path(path_type=Path)
SHARE = click.FloatRange(0, 1)
COUNT = click.IntRange(min=1)
POSITIVE = click.FloatRange(min=0, min_open=True)
TASKS = click.Choice([name for name in TASK_TABLE if name != "custom"])
STRATEGIES = click.Choice(STRATEGY_NAMES)


def option(heading: Topic, *names: str, **settings: Any) -> Decorator:
    """Declares a flag that `--help` lists under `heading`."""
    return topic(heading, click.option(*names, **settings))


def together(*decorators: Decorator) -> Decorator:
    """Joins several options into one decorator."""

    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


models = click.argument("models", nargs=-1, required=True, type=PATH, metavar="MODEL...")
seeds = click.option(
    "--seeds",
    required=True,
    type=PATH,
    help="Your inputs: a folder of images or sounds, a .npy or .npz file, a table, or a text file.",
)
config = click.option("--config", type=PATH, metavar="FILE", help="A YAML config, as `init` writes. Flags override it.")
tokenizer = option(
    Topic.INPUT,
    "--tokenizer",
    multiple=True,
    metavar="[MODEL=]PATH",
    help="For texts: the tokenizer.json of all the models, or of one. Repeatable.  [default: the one beside each]",
)
limit = option(
    Topic.INPUT,
    "--limit",
    type=COUNT,
    metavar="N",
    help="Take only N seeds: the first ones, or some of every class where they come sorted by class.",
)
as_json = option(Topic.OUTPUT, "--json", "as_json", is_flag=True, help="Print the result as one JSON document.")
out = click.option("--out", type=PATH, metavar="DIR", help="For the report and the JSON.  [default: a new one here]")
chat = option(Topic.INPUT, "--chat", is_flag=True, help="For text generators: put each text in the chat template.")
overwrite = option(Topic.OUTPUT, "--overwrite", is_flag=True, help="Replace an earlier result in the same place.")
junit = option(Topic.OUTPUT, "--junit", type=PATH, metavar="FILE", help="Also write the gates as JUnit XML.")
rng_seed = option(
    Topic.HARDWARE,
    "--rng-seed",
    type=click.IntRange(min=0),
    metavar="N",
    help="Where the random numbers start, to repeat or vary a run.  [default: 0]",
)
device = option(
    Topic.HARDWARE,
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"]),
    default="auto",
    help="Where to compute. Only cuda moves the verdicts off the CPU.",
)
op_libraries = option(
    Topic.INPUT,
    "--op-library",
    "op_libraries",
    multiple=True,
    type=PATH,
    metavar="FILE",
    help="A shared library of custom operators. It runs as code, so name only one that you trust. Repeatable.",
)
allow_code = option(
    Topic.INPUT,
    "--allow-code",
    is_flag=True,
    help="Load what can run code: .joblib, .pt2, file.py:factory or `input.preprocess`.",
)
task = option(
    Topic.INPUT,
    "--task",
    type=TASKS,
    metavar="TASK",
    help=f"What the outputs mean: {', '.join(TASKS.choices)}.  [default: worked out for each]",
)
copy_tolerances = together(
    click.option(
        "--max-loss",
        type=SHARE,
        metavar="L",
        help="The share of its accuracy that a copy may lose. It makes any copy a lossy one, which need not be equal.  "
        "[default: by the task, and 0.02 for a classifier]",
    ),
    option(
        Topic.GATES,
        "--tolerance",
        type=click.FloatRange(min=0),
        metavar="E",
        help="The largest error in any channel of an output, as a share of how much it varies between seeds. "
        "With it, a float32 copy need not be equal.",
    ),
)
copy_limits = together(
    copy_tolerances,
    option(
        Topic.GATES,
        "--min-agreement",
        type=SHARE,
        metavar="A",
        help="The least share of the seeds with the same answer.",
    ),
    option(
        Topic.GATES,
        "--allow-narrower",
        is_flag=True,
        help="Let a copy pass that fixes a size which its original leaves free, or lacks one of its inputs.",
    ),
)
constraints = click.option(
    "--constraint",
    "constraints",
    multiple=True,
    metavar="NAME",
    help="How a seed may change: noise, lighting, occlusion, dirt, brightness, contrast, blur, rotation, shift, "
    "features, drebin, pdf, typos, case, punctuation, whitespace, a condition of `sweep` such as fog, or a kind from "
    "the config. Join several with + to apply them in turn. Repeatable.",
)
criteria = together(
    click.option(
        "--criterion",
        "criteria",
        multiple=True,
        metavar="NAME",
        help="A measure of coverage: nc (neuron coverage), kmnc, nbc, snac, tknc, tknp, ssc, svc, vsc, vvc, lsc or "
        "dsc. Repeatable.",
    ),
    click.option(
        "--neuron-threshold",
        type=SHARE,
        metavar="T",
        help="For nc: a neuron is covered above this value, scaled from 0 to 1.  [default: 0.25]",
    ),
    click.option("--profile", type=PATH, help="Training data or a saved profile, for kmnc, nbc, snac, lsc and dsc."),
)
steps = option(Topic.METHOD, "--steps", type=COUNT, metavar="N", help="The steps for one seed and constraint.")
max_time = click.option("--max-time", type=POSITIVE, metavar="SECONDS", help="The most time for the search itself.")
lambda2 = option(
    Topic.COVERAGE,
    "--lambda2",
    type=click.FloatRange(min=0),
    metavar="W",
    help="How strongly coverage steers the search. 0 turns that off.",
)
min_coverage = click.option("--min-coverage", type=SHARE, metavar="P", help="Fail if a model's coverage is below P.")
_max_rate = click.option(
    "--max-rate",
    type=SHARE,
    metavar="R",
    help="Fail if the search makes the models disagree on more than R of the seeds it tries.",
)
_other_gates = topic(
    Topic.GATES,
    click.option(
        "--max-seed-rate",
        type=SHARE,
        metavar="R",
        help="Fail if the models disagree on more than R of the unchanged seeds.",
    ),
    click.option(
        "--max-accuracy-drop",
        type=SHARE,
        metavar="D",
        help="Fail if a model is more than D less accurate than the first. It needs labels.",
    ),
    min_coverage,
    click.option(
        "--min-proved",
        type=SHARE,
        metavar="P",
        help="Pass only if at least P of the seeds are proved to have no finding. It implies --prove.",
    ),
    click.option(
        "--baseline",
        type=PATH,
        metavar="RUN",
        help="Fail if a rate, an accuracy or a coverage is worse than in that run, by more than chance.",
    ),
)
gates = together(_max_rate, _other_gates)
_run_folder = click.option("--out", type=PATH, metavar="DIR", help="The run folder.  [default: a new one here]")
_inputs = together(limit, tokenizer, chat, task, op_libraries, allow_code)
_output = topic(
    Topic.OUTPUT,
    overwrite,
    click.option("--resume", is_flag=True, help="Go on with the run in --out, after it was interrupted."),
    junit,
    as_json,
)
_aim = topic(
    Topic.AIM,
    click.option("--target-model", metavar="NAME", help="Look only for inputs on which this model changes its answer."),
    click.option("--from-class", metavar="CLASS", help="Search only seeds that the models put in this class."),
    click.option("--to-class", metavar="CLASS", help="Look only for inputs on which a model changes to this class."),
    click.option(
        "--min-margin",
        type=POSITIVE,
        metavar="M",
        help="How strongly each model has to prefer its own answer to the other's, in logits.  "
        "[default: 0.001, or less for small outputs]",
    ),
)
_method = topic(
    Topic.METHOD,
    click.option("--strategy", type=STRATEGIES, help="The search algorithm.  [default: boundary]"),
    steps,
    click.option(
        "--depth-first/--breadth-first",
        default=None,
        help="With --max-time: finish a random sample of the seeds, or try them all briefly.  "
        "[default: the sample with --max-rate, --baseline or --shard]",
    ),
    click.option(
        "--shrink/--no-shrink",
        default=None,
        help="Make each finding's change smaller, and measure how strongly the models can disagree near it.  "
        "[default: on]",
    ),
)
_papers = topic(
    Topic.PAPERS,
    click.option(
        "--objective",
        type=click.Choice(["probabilities", "logits"]),
        help="Which outputs deepxplore and dlfuzz take gradients of.  [default: probabilities]",
    ),
    click.option(
        "--lambda1",
        type=click.FloatRange(min=0),
        metavar="W",
        help="For deepxplore: the weight of changing one model's answer, against keeping the others'.",
    ),
    click.option(
        "--step-size",
        type=POSITIVE,
        metavar="S",
        help="For deepxplore and dlfuzz: the size of a step, in the seeds' own units, such as grey levels.",
    ),
)
_proofs = topic(
    Topic.PROOFS,
    click.option(
        "--prove",
        is_flag=True,
        default=None,
        help="Hand each seed without a finding to a solver, which finds one, proves that there is none, or says why "
        "it can't tell.",
    ),
    click.option(
        "--proof-time",
        type=POSITIVE,
        metavar="SECONDS",
        help="The most time for the proof of one seed under one constraint.  [default: 10, or 1 for bounds on images]",
    ),
)
_coverage = topic(
    Topic.COVERAGE,
    criteria,
    lambda2,
    click.option("--until-coverage", type=SHARE, metavar="P", help="Search until every model's coverage reaches P."),
    click.option(
        "--coverage-steps",
        type=click.IntRange(min=0),
        metavar="N",
        help="Further steps for each seed and constraint, spent on what is not covered yet.  "
        "[default: --steps with --criterion, and 4 times that with --until-coverage]",
    ),
)
_hardware = topic(
    Topic.HARDWARE,
    device,
    rng_seed,
    click.option(
        "--batch-size", type=COUNT, metavar="N", help="Seeds searched at once.  [default: by the models' size]"
    ),
    click.option(
        "--jobs", type=COUNT, metavar="N", help="How many processes search.  [default: one a core, for small models]"
    ),
    click.option("--shard", metavar="I/N", help="Search every Nth seed, from the Ith. `merge` joins the N runs."),
    click.option(
        "--ray", metavar="ADDRESS", help="Search on a Ray cluster: HOST:PORT, ray://HOST:PORT, or local to start one."
    ),
)
search = together(
    constraints,
    config,
    max_time,
    gates,
    _run_folder,
    _aim,
    _method,
    _proofs,
    _inputs,
    _output,
    _papers,
    _coverage,
    _hardware,
)
