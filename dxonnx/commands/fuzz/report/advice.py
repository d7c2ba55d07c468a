"""When a run's figures mean little, and what to run next."""

from collections.abc import Iterator

from dxonnx.commands.fuzz.report.blame import Basis, Blame, are_twins, original_first
from dxonnx.commands.fuzz.report.listing import telling_findings
from dxonnx.inputs.tables.features import UNUSED
from dxonnx.rates import interval
from dxonnx.reports.blocks import Step, listed, span
from dxonnx.reports.commands import command, follow_up, model_argument, replay_finding, replay_on_new_version
from dxonnx.runs.records import RunInfo
from dxonnx.runs.run import RunData
from dxonnx.text import counted

_FEW_SEEDS = 30
"""Below this, a rate's interval can be more than 35 points wide."""
_HIGH_RATE = 0.5
_HIGH_SEED_RATE = 0.05
"""A copy that clearly differs on more of the untouched seeds has more wrong with it than close calls."""
_SATURATED = 0.9
_IMAGENET_CLASSES = (1000, 1001)


def caveats(run: RunData, blame: Blame) -> Iterator[str]:
    """Yields a sentence for each way in which the run's figures mean less than they seem to."""
    info = run.info
    totals = info.totals
    if totals.searched_seeds and not totals.findings and not (info.proofs and info.proofs.proved):
        yield _nothing_found(run)
    yield from _on_the_rate(run, blame)
    extent = info.extent
    if totals.searched_seeds and extent.fully_searched_seeds < extent.searchable_seeds:
        whole = f"{extent.fully_searched_seeds:,} of {counted(extent.searchable_seeds, 'seed')}"
        yield f"The search was cut short: {whole} had a whole round of tries, so a whole run may find more."
    if totals.all_findings:
        yield from _on_the_blame(info, blame)


def is_saturated(info: RunInfo) -> bool:
    """Tells whether the search parts several models on so nearly every seed that its rate says nothing about them."""
    totals = info.totals
    return len(info.models) > 1 and interval(totals.seeds_with_findings, totals.searched_seeds)[0] >= _SATURATED


def only_tries_columns(info: RunInfo) -> bool:
    """Tells whether the run only tried the values of some columns, so that its strategy played no part."""
    return bool(info.properties) and all(each.by_columns for each in info.properties)


def _nothing_found(run: RunData) -> str:
    """Says how much was tried by a search that found nothing."""
    info = run.info
    if only_tries_columns(info):
        return f"The properties held in {info.queries:,} tries from these seeds. Other rows may still break them."
    return (
        f"Nothing {'more ' * bool(run.findings)}was found by the {info.strategy} strategy, "
        f"in {info.queries:,} tries and at most "
        f"{info.section('search').get('steps')} steps for each seed and constraint. "
        "That is no proof that nothing is there."
    )


def _on_the_rate(run: RunData, blame: Blame) -> Iterator[str]:
    """Yields the caveats on the finding rate."""
    info = run.info
    totals = info.totals
    # Where an answer is a choice and any margin will do, a finding need only lie between two models' boundaries.
    any_crossing_counts = any(part.fidelity.pieces or not part.objective.needs_wide_margin for part in run.task.parts)
    are_close_calls = any_crossing_counts and blame.basis is not Basis.NON_FINITE
    if info.models[1:] and are_close_calls and (totals.finding_rate or 0) >= _HIGH_RATE:
        if are_twins(info) and interval(totals.split_seeds, totals.seeds)[0] < _HIGH_SEED_RATE:
            yield (
                "These models are near twins, and a search finds close calls between almost any model and its copy. "
                "The high finding rate does not show that the copy is bad."
            )
        else:
            yield "A search can make almost any models disagree: the size of the change says more than the high rate."
    if 0 < totals.searched_seeds < _FEW_SEEDS:
        bounds = span(interval(totals.seeds_with_findings, totals.searched_seeds))
        seeds = counted(totals.searched_seeds, "seed")
        yield f"With only {seeds} searched, the finding rate on others like them may be anything from {bounds}."


def label_hint(info: RunInfo) -> str:
    """Gives the run's note on a column that may hold the labels, or nothing."""
    return next((note for note in info.notes if note.startswith(UNUSED)), "")


def _on_the_blame(info: RunInfo, blame: Blame) -> Iterator[str]:
    """Yields the caveats on which model is at fault."""
    unused = label_hint(info)
    if info.totals.accuracy and blame.basis in (Basis.MAJORITY, Basis.SEED, Basis.NONE):
        yield "The seeds' labels decide too few of the findings to show which model is right."
    elif blame.basis is Basis.SEED:
        remedy = unused or "Add labels or a third model."
        yield f"With two models and no labels, the findings don't show which is right. {remedy}"
    elif blame.basis is Basis.NONE:
        yield "Two models make no majority, so the findings don't show which is right. A third model would tell."
    elif blame.basis is Basis.MAJORITY and not any(blame.counts):
        yield "No finding has one model against all the others, so none can be blamed."
    elif blame.basis is Basis.MAJORITY and blame.leader is not None:
        yield f"Without labels, the odd one out may be the one that is right. {unused}".rstrip()
    if not (info.models[1:] and info.totals.findings and any(blame.counts)):
        return
    with_gradients = [model.name for model in info.models if model.gradients]
    if target := info.section("search").get("target_model"):
        yield f"The search was aimed at {target}, so the counts by model are no fair comparison."
    elif 0 < len(with_gradients) < len(info.models) and info.strategy != "random":
        yield f"The search had gradients only for {listed(with_gradients)}, which may tilt the counts by model."


def next_steps(run: RunData, blame: Blame) -> Iterator[Step]:
    """Yields what to do next, each with its command where there is one."""
    info = run.info
    if info.unfinished and run.folder:
        resume = command("--out", run.folder, "--resume")
        yield Step("To finish the run, give the same command again, without any --overwrite and with:", resume)
    elif info.totals.searched_seeds and not info.totals.findings and not only_tries_columns(info):
        yield Step(_how_to_look_further(run))
    if not (run.folder and run.findings):
        return
    _, first = telling_findings(run)[0]
    yield Step("To see a finding happen again:", replay_finding(run, first.id))
    if run.task.class_count in _IMAGENET_CLASSES and not run.task.class_names:
        yield Step("If the classes are ImageNet's, name them in the config: `models: {default: {labels: imagenet}}`.")
    is_a_copy = are_twins(info) or info.layer_drift
    if is_a_copy and (diff := follow_up(info, "diff", original_first(info))):
        yield Step("To judge the copy on ordinary inputs:", diff)
    if is_saturated(info) and info.task == "classification" and blame.basis is not Basis.NON_FINITE:
        yield from _audit_step(info)
    suspect = 0 if blame.basis is Basis.ALONE else blame.suspect
    if suspect is not None:
        name = info.models[suspect].name
        yield Step(f"To see which findings a new version of {name} fixes:", replay_on_new_version(run, suspect))


def _audit_step(info: RunInfo) -> Iterator[Step]:
    """Offers an audit of the second of two models against the first, or of each of more against the others.

    The constraints stay, since they say which of a table's features a trigger may set.
    """
    first, *others = info.models
    keep = ["--constraint"]
    if others[1:]:
        if audit := follow_up(info, "audit", info.models, keep=keep):
            yield Step("To tell a defect from a mere difference:", audit)
    elif audit := follow_up(info, "audit", others, "--against", model_argument(first), keep=keep):
        yield Step(f"To tell a defect from a mere difference, if you trust {first.name}:", audit)


def _how_to_look_further(run: RunData) -> str:
    info = run.info
    loosen = [each.loosen for each in info.constraints if each.loosen]
    if info.proofs and info.proofs.decide_all:
        return f"A longer search can find nothing. To look further, raise {listed(loosen, 'or')}."
    text = (
        f"To look further, raise {listed(['--max-time' if info.stopped == 'max_time' else '--steps', *loosen], 'or')}"
    )
    setting = None if info.properties else run.task.wording.loosen
    return f"{text}, or lower {setting}." if setting else f"{text}."
