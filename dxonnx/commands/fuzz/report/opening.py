"""The first sentences on a run: what was compared, the verdict, the model at fault, and the change that shows it."""

import statistics
from collections.abc import Iterator

from dxonnx.commands.fuzz.report.advice import caveats, is_saturated, next_steps
from dxonnx.commands.fuzz.report.blame import Basis, Blame, are_twins, original_first
from dxonnx.commands.fuzz.report.cards import change_of
from dxonnx.commands.fuzz.report.listing import telling_findings
from dxonnx.commands.fuzz.report.patterns import patterns
from dxonnx.commands.fuzz.report.proofs import proof_sentences
from dxonnx.gates.results import outcome
from dxonnx.inputs.types import INPUT_TYPES
from dxonnx.rates import interval
from dxonnx.reports.blocks import Opening, Verdict, cause_sentences, listed, measure, name_of, short_name
from dxonnx.reports.rows import cell_text, column_name
from dxonnx.runs.records import Finding, Prediction, RunInfo
from dxonnx.runs.run import RunData
from dxonnx.text import counted

_CLEARLY_LESS_ACCURATE = 0.02
"""Two sound trainings of one network can differ by a point or two."""
_READABLE_TASKS = ("generation", "regression", "detection", "tokens", "ctc", "multilabel")
"""Their answers mean something in a sentence, as a class does and an embedding doesn't."""


def opening(run: RunData, blame: Blame) -> Opening:
    """Gives the sentences that a run's report opens with."""
    sentences = [_what_was_tested(run.info), *_what_was_found(run.info), *proof_sentences(run.info)]
    sentences += [*_who(run.info, blame), *_how(run, blame)]
    # Where the rate says nothing, the verdict has the first pattern.
    sentences += [*patterns(run, blame)[is_saturated(run.info) :], *_example(run), *_where(run.info)]
    return Opening(verdict(run, blame), sentences, list(caveats(run, blame)), list(next_steps(run, blame)))


def verdict(run: RunData, blame: Blame) -> Verdict:
    """Gives the report's first line: how the gates came out, what was found, and the model that stands out."""
    info = run.info
    text = _headline(run)
    if is_saturated(info) and (found := patterns(run, blame)):
        text = f"{found[0]} {text}"
    if blame.suspect is not None:
        text += f" {_role(info, blame.basis, blame.suspect)}"
    if info.unfinished:
        return Verdict(f"Unfinished. {text}", False if info.gates else None)
    if not info.gates:
        return Verdict(text)
    result = outcome(info.gates)
    if result == "passed":
        return Verdict(f"Passed. {text}", True)
    count = sum(outcome([gate]) == result for gate in info.gates)
    lead = "Failed" if result == "failed" else "Could not tell on"
    return Verdict(f"{lead} {count} of {counted(len(info.gates), 'gate')}. {text}", False)


def _role(info: RunInfo, basis: Basis, suspect: int) -> str:
    """Names the model that most findings count against. One of any two gives way first, so that makes none weak."""
    name = info.models[suspect].name
    if basis is Basis.MAJORITY:
        return f"The odd one out is {name}."
    bounds = info.extent.accuracy_intervals or []
    gaps = [low - bounds[suspect][1] for index, (low, _) in enumerate(bounds) if index != suspect]
    if basis is Basis.NON_FINITE or min(gaps, default=0) > _CLEARLY_LESS_ACCURATE:
        return f"The weak one is {name}."
    return f"The first to give way is most often {name}."


def _headline(run: RunData) -> str:
    """Says in one sentence what the run found, and on how many seeds."""
    info = run.info
    totals = info.totals
    name = info.models[0].name
    alone = len(info.models) == 1
    searched = counted(totals.searched_seeds, "seed")
    broken = f"{name} gives NaN or infinite output" if alone else "An output is NaN or infinite"
    untouched = {finding.seed_index for finding in run.findings if finding.constraint_id is None}
    if untouched:
        what = broken if alone or _are_all_broken(info) else "The models disagree"
        more = len({finding.seed_index for finding in run.findings} - untouched)
        after = f", and {'fails ' * alone}on {more:,} more after a change" if more else ""
        return f"{what} on {len(untouched):,} of {counted(totals.seeds, 'untouched seed')}{after}."
    if not totals.searched_seeds:
        return "No seed was searched."
    if not totals.findings:
        nothing = f"no change that alters the answer of {name}" if alone else "no disagreement"
        return f"The search found {f'no broken property of {name}' if info.properties else nothing} on {searched}."
    share = f"{totals.seeds_with_findings:,} of {searched}"
    if _are_all_broken(info):
        return f"{broken} after a change, on {share}."
    if info.properties:
        return f"{name} broke a property on {share}."
    if alone:
        return f"The search changed the answer of {name} on {share}."
    if is_saturated(info) and not totals.split_seeds:
        return f"The models agree on every untouched seed, though a search can part them on {share}."
    return f"The search made the models disagree on {share}."


def _are_all_broken(info: RunInfo) -> bool:
    """Tells whether every finding is an output that is not finite, which is no disagreement if all models have it."""
    return info.totals.non_finite == info.totals.all_findings


def _what_was_tested(info: RunInfo) -> str:
    count = info.totals.seeds
    kind = INPUT_TYPES.get(info.seeds.kind)
    plural = kind.plural if kind else "inputs"
    source = short_name(info.seeds.source)
    # Seeds that were passed in memory may go by "the texts".
    what = plural if source == f"the {plural}" else f"{plural} from {source}"
    shard = ", shard {} of {}".format(*info.shard) if info.shard else ""
    seeds = f"{counted(count, 'seed')} ({what}{shard})"
    names = listed([model.name for model in info.models])
    if info.models[1:]:
        return f"Compared {names} on {seeds}."
    held_to = listed(list(dict.fromkeys(each.kind for each in info.properties)))
    against = f"against what it has to keep to: {held_to}" if held_to else "against its own answers before a change"
    return f"Tested {names} on {seeds}, {against}."


def _what_was_found(info: RunInfo) -> Iterator[str]:
    totals = info.totals
    if not totals.all_findings:
        return
    meaning = (
        "they disagree" if info.models[1:] else "it breaks a property" if info.properties else "its answer changes"
    )
    if _are_all_broken(info):
        meaning = "an output is NaN or infinite"
    elif totals.non_finite:
        meaning += f", or an output is NaN or infinite ({totals.non_finite:,})"
    inputs = "an input" if totals.all_findings == 1 else "inputs"
    text = f"{counted(totals.all_findings, 'finding')}: {inputs} on which {meaning}."
    if totals.findings and totals.untouched_findings:
        text += f" The search made {totals.findings:,}, and {_are_untouched(totals.untouched_findings)}."
    yield text


def _are_untouched(count: int) -> str:
    return "1 is an untouched seed" if count == 1 else f"{count:,} are untouched seeds"


def _who(info: RunInfo, blame: Blame) -> Iterator[str]:
    """Yields the sentence on which model the findings count against, if they count against any."""
    if blame.basis in (Basis.ALONE, Basis.NONE) or not any(blame.counts):
        return
    first, *others = blame.ranking
    rest = listed([f"{info.models[index].name} in {blame.counts[index]:,}" for index in others])
    text = f"{info.models[first].name} {blame.basis.value} in {counted(blame.counts[first], 'finding')}, {rest}."
    if blame.basis is Basis.LABELS:
        text = f"By the seeds' labels, {text}"
    if blame.leader is not None:
        yield text
    elif are_twins(info) and info.totals.findings and blame.basis is not Basis.NON_FINITE:
        yield f"{text} Between near twins, that mostly shows which way the search pushed."
    elif blame.counts[first] == blame.counts[others[0]]:
        yield text
    else:
        yield f"{text} The lead may be chance."


def _how(run: RunData, blame: Blame) -> Iterator[str]:
    """Yields the sentence on the constraint that works most often: on the suspect, if there is one."""
    info = run.info
    suspect = blame.suspect
    found: dict[int, list[Finding]] = {}
    for finding in run.findings:
        if finding.constraint_id is not None and (suspect is None or suspect in blame.models[finding.id]):
            found.setdefault(finding.constraint_id, []).append(finding)
    if not found:
        return
    seeds = {index: len({finding.seed_index for finding in own}) for index, own in found.items()}
    # By the interval's lower end, so that 1 of 1 doesn't come before 90 of 100.
    best = max(sorted(found), key=lambda index: interval(seeds[index], info.totals.constraints[index].searched)[0])
    constraint = info.constraints[best]
    which = "{} ({})".format(*constraint.shown())
    most = " most often" if info.constraints[1:] else ""
    if info.properties:
        lead = f"The property that breaks{most} is {which}"
    elif suspect is not None:
        verb = "stands alone" if blame.basis is Basis.MAJORITY else "fails"
        lead = f"{info.models[suspect].name} {verb}{most} under {which}"
    else:
        lead = f"The search succeeded{most} under {which}"
    text = f"{lead}: on {seeds[best]:,} of {counted(info.totals.constraints[best].searched, 'seed')}"
    sizes = [finding.size for finding in found[best] if finding.origin == "generated"]
    yield f"{text}{_how_small(sizes, constraint.unit)}."


def _example(run: RunData) -> Iterator[str]:
    """Yields the most telling finding in a sentence, where a reader can compare its answers."""
    if not run.findings:
        return
    _, finding = telling_findings(run)[0]
    answers = (*finding.seed_predictions, *finding.predictions)
    are_classes = all(isinstance(answer, int) for answer in answers)
    are_readable = are_classes or (run.info.task in _READABLE_TASKS and not run.info.tasks[1:])
    if finding.kind != "disagreement" or not are_readable:
        return
    names = [model.name for model in run.info.models]
    before = [_in_a_sentence(answer, run) for answer in finding.seed_predictions]
    after = [_in_a_sentence(answer, run) for answer in finding.predictions]
    is_generator = run.info.task == "generation"
    # Amounts and boxes move a little in every model, so only where they end up tells the models apart.
    if finding.origin == "seed" or (names[1:] and not (are_classes or is_generator)):
        verb = "goes on with" if is_generator else "says"
        said = listed([f"{name} {verb} {answer}" for name, answer in zip(names, after, strict=True)])
        where = f"on {finding.seed}" if finding.origin == "seed" else f"after {_change(finding, run)},"
        if len(set(after)) > 1:
            yield f"For example, {where} {said}."
    elif turned := [
        f"{name} from {old} to {new}" for name, old, new in zip(names, before, after, strict=True) if old != new
    ]:
        what = "next token" if is_generator else "answer"
        yield f"For example, {_change(finding, run)} turns the {what} of {listed(turned)}."


def _in_a_sentence(answer: Prediction, run: RunData) -> str:
    """Puts an answer into words, in brackets if it has several parts."""
    text = name_of(answer, run.task)
    is_a_list = not isinstance(answer, int) and (", " in text or ": " in text) and not text.startswith(("'", '"'))
    return f"[{text}]" if is_a_list else text


def _change(finding: Finding, run: RunData) -> str:
    """Names what was done to a finding's seed."""
    if finding.changes and len(finding.changes) == 1:
        (only,) = finding.changes
        values = f"from {cell_text(only.before)} to {cell_text(only.after)}"
        return f"changing {column_name(only.feature)} {values} in {finding.seed}"
    under = f" under {finding.constraint}" if run.info.constraints[1:] else ""
    return f"a change of {change_of(finding, run)} to {finding.seed}{under}"


def _where(info: RunInfo) -> list[str]:
    """Gives the sentences on the confirmed causes of a copy's failure, if there are any."""
    models = original_first(info)
    return cause_sentences(f"{models[-1].name}, taken as a copy of {models[0].name}", info.causes)


def _how_small(sizes: list[float], unit: str) -> str:
    """Gives the clause on the median and the least size of the changes."""
    if not sizes:
        return ", with no change at all"
    least = measure(min(sizes), unit)
    median = measure(statistics.median(sizes), unit)
    if median == least:
        return f", with a {'median ' * (max(sizes) > min(sizes))}change of {median}"
    return f", with a median change of {median} and as little as {least}"
