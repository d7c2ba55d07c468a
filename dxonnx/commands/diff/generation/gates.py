"""The gates on what a generator gives at the tokens of the seeds."""

from collections.abc import Iterator, Sequence

from dxonnx.commands.diff.equality import Equality
from dxonnx.commands.diff.gates import doubt, fault
from dxonnx.commands.diff.generation.comparison import GenerationComparison
from dxonnx.commands.diff.generation.positions import Positions
from dxonnx.commands.diff.generation_records import GenerationDiff
from dxonnx.commands.diff.limits import Limits
from dxonnx.commands.diff.loss_gates import EXCLUDED, LOST_BEYOND_CHANCE, lost_classes, settles
from dxonnx.commands.diff.records import OutputDiff
from dxonnx.model_files.generators import token_text, vocabulary_size
from dxonnx.runs.records import GateResult
from dxonnx.tasks.divergence import loss_of
from dxonnx.text import counted, some

_TELLING_TOKENS = 32
"""Equal logits are evidence by themselves at this many different places."""
_NOTICEABLE = 0.01
"""As a share of the largest difference: from where on a fault shows."""
_FEWEST_IN_A_RANGE = 16
_GROSS_LOSS = 0.5
"""Fewer tokens far into a text raise no doubt, unless they lose this much: a good copy loses much at single ones."""


def too_little_text(comparisons: Sequence[GenerationComparison], seeds: int) -> Iterator[str]:
    """Yields a doubt where the seeds have too few different tokens to show anything, or the longest were skipped."""
    if skipped := comparisons[0].too_long:
        yield f"the longest seeds were not read: {some(skipped, 3)}. Split them"
    if (count := comparisons[0].positions.distinct) < _TELLING_TOKENS:
        yield f"{counted(count, 'different token')} can miss even a common fault. Give it more text"


def generation_gates(
    copy: str, comparison: GenerationComparison, output: OutputDiff, equality: Equality, limits: Limits, _: bool
) -> Iterator[GateResult]:
    """Yields the gates of a generator's logits."""
    subject = f"{copy}: {output.output}"
    positions = comparison.positions
    yield from _feeding_gates(copy, comparison)
    yield from _config_gates(copy, comparison, limits)
    if output.non_finite:
        first = int(positions.index[positions.found["finite"].sum(axis=1) == 1].min()) + 1
        tokens = f"{output.non_finite:,} of {counted(output.compared, 'token')}"
        detail = f"only one of the two is NaN or infinite at {tokens}, from position {first:,} on"
        yield GateResult(name=f"{subject}: finite", passed=False, value=output.non_finite, limit=0, detail=detail)
    if 2 * output.compared < len(positions.found):
        tokens = f"{len(positions.found) - output.compared:,} of {counted(len(positions.found), 'token')}"
        yield doubt(subject, "finite", f"neither model's logits are finite at {tokens}. Check the seeds")
    if output.generation is None:
        return
    if limits.exact or output.equal:
        yield _equal_gate(subject, output, equality, positions.finite)
        return
    given = limits.given
    if (tolerance := limits.tolerance) is not None:
        passed = (output.error or 0) <= tolerance
        detail = f"the error is {output.error:.3g}, {'within' if passed else 'above'} the tolerance of {tolerance:g}"
        yield GateResult(name=f"{subject}: error", passed=passed, value=output.error, limit=tolerance, detail=detail)
    if given.min_agreement is not None:
        yield _agreement_gate(subject, output, given.min_agreement)
    elif not limits.lossy:
        changes = output.clear_changes
        detail = f"the top token changes by a clear margin at {changes:,} of {counted(output.compared, 'token')}"
        yield GateResult(name=f"{subject}: answers", passed=not changes, value=changes, limit=0, detail=detail)
    if limits.lossy and (given.max_loss is not None or given.min_agreement is None):
        yield _loss_gate(subject, output, output.generation)
        if (output.loss or 0) <= output.max_loss:
            yield from _perplexity_gates(subject, output.generation, output.max_loss)
            yield from _lost_tokens(subject, comparison, positions.finite)
        yield from length_gates(copy, positions.finite, output.max_loss)


def _feeding_gates(copy: str, comparison: GenerationComparison) -> Iterator[GateResult]:
    if comparison.refusal:
        count, problem = comparison.refusal
        yield fault(copy, "length", f"it throws on a text of {counted(count, 'token')}, unlike the original: {problem}")
    if names := comparison.other_tokens:
        seeds = f"{len(names):,} of {counted(comparison.seen, 'seed')} ({some(names, 3)})"
        own = "tokenizer"
        remedy = "Both read the original's here. If that is the one it ships with, name it with --tokenizer"
        if len({adapter.preprocessor.chat for adapter in comparison.adapters}) > 1:
            own, remedy = "chat template", "Both read the original's here"
        yield fault(copy, own, f"its own {own} gives other tokens on {seeds}. {remedy}", len(names))
    if names := comparison.uncompared:
        detail = f"only its logits were compared, and not {some(names)}. If those are enough, set `output_name`"
        yield doubt(copy, "outputs", detail)
    needed = min(comparison.original.size, vocabulary_size(comparison.adapters[0].file.tokenizer))
    if comparison.copy.size < needed:
        yield fault(copy, "vocabulary", f"it scores {comparison.copy.size:,} tokens, and the original {needed:,}")


def _config_gates(copy: str, comparison: GenerationComparison, limits: Limits) -> Iterator[GateResult]:
    """Yields what the files beside a copy state otherwise than its original's, and no logit shows."""
    ours, theirs = (adapter.preprocessor.files for adapter in comparison.adapters)
    if ours.context and theirs.context and theirs.context < ours.context and not limits.given.allow_narrower:
        detail = f"it says that it reads {theirs.context:,} tokens, and the original {ours.context:,}"
        yield doubt(copy, "signature", f"{detail}. If that is meant, pass --allow-narrower")
    if theirs.end_tokens and (missing := sorted(ours.end_tokens - theirs.end_tokens)):
        detail = f"it won't stop where the original does: the `eos_token_id` of its config lacks {some(missing)}"
        yield fault(copy, "end token", detail)


def _equal_gate(subject: str, output: OutputDiff, equality: Equality, positions: Positions) -> GateResult:
    detail = f"its logits differ from the original's by up to {equality.difference:.2g} times their spread"
    if equality.rounding is not None:
        detail += f", where rounding moves the original's by {equality.rounding:.2g}"
    if equality.equal:
        detail = f"every logit matches within float rounding at {counted(output.compared, 'token')}"
    elif not equality.settled:
        detail += ", which is too unstable to tell. Judge it by its loss, with --max-loss"
    else:
        differs = positions.index[positions.found["difference"] > _NOTICEABLE * equality.difference]
        if len(differs) and differs.min() >= _FEWEST_IN_A_RANGE:
            detail += f", from position {differs.min() + 1:,} on"
        detail += ". A float32 copy has to be equal: if it is meant to differ, pass --max-loss"
    name, value = f"{subject}: equal", equality.difference
    return GateResult(
        name=name, passed=equality.equal, settled=equality.settled, value=value, limit=None, detail=detail
    )


def _agreement_gate(subject: str, output: OutputDiff, limit: float) -> GateResult:
    share = output.agreement or 0
    verb = "reaches" if share >= limit else "is below"
    return GateResult(
        name=f"{subject}: agreement",
        passed=share >= limit,
        value=share,
        limit=limit,
        interval=output.agreement_interval,
        detail=f"the agreement, {share:.1%} of {counted(output.compared, 'token')}, {verb} {limit:.1%}",
    )


def _loss_gate(subject: str, output: OutputDiff, figures: GenerationDiff) -> GateResult:
    loss, limit = output.loss or 0.0, output.max_loss
    low, high = bounds = output.loss_interval
    detail = f"it loses {loss:.1%} of {output.loss_of} ({low:.1%} to {high:.1%})"
    settled = settles(loss, bounds, limit)
    if settled:
        detail += f", {'above' if loss > limit else 'within'} the limit of {limit:.1%}"
    else:
        remedy = "The loss is too near the limit for more text to help: move --max-loss"
        if figures.tokens_needed:
            remedy = f"Give it about {figures.tokens_needed:,}, of varied text"
        detail += f", and {counted(output.compared, 'token')} can't settle the limit of {limit:.1%}. {remedy}"
    passed = settled and loss <= limit
    name = f"{subject}: loss"
    return GateResult(
        name=name, passed=passed, settled=settled, value=loss, limit=limit, interval=bounds, detail=detail
    )


def _perplexity_gates(subject: str, figures: GenerationDiff, limit: float) -> Iterator[GateResult]:
    """Holds what the seeds' own next tokens lose to the same limit, as a classifier's labels are."""
    if not (figures.perplexity_ratio and figures.perplexity_ratio_interval):
        return
    if (lost := 1 - 1 / figures.perplexity_ratio) > limit:
        settled = figures.perplexity_ratio_interval[0] * (1 - limit) > 1
        detail = f"its perplexity on the seeds is {figures.perplexity_ratio:.3f} times the original's"
        detail += f", a loss above the limit of {limit:.1%}" + (
            "" if settled else " that may be chance. Give it more text"
        )
        name = f"{subject}: perplexity"
        yield GateResult(name=name, passed=False, settled=settled, value=lost, limit=limit, detail=detail)


def _lost_tokens(subject: str, comparison: GenerationComparison, positions: Positions) -> Iterator[GateResult]:
    """Yields a failure for a token that the copy no longer writes, such as the one that ends a reply."""
    for lost in lost_classes(positions.answers(), None):
        if lost.chance <= LOST_BEYOND_CHANCE:
            token = token_text(comparison.adapters[0].file.tokenizer, int(lost.name))
            detail = f"it has lost the token {token!r}: it keeps {lost.kept:,} of the original's {lost.answers:,}"
            yield fault(subject, f"token {lost.name}", detail, lost.kept)


def length_gates(copy: str, positions: Positions, limit: float) -> Iterator[GateResult]:
    """Yields a gate for the first range far into the texts that loses too much, where the texts' start doesn't."""
    start, *further = positions.by_length()
    allowed = EXCLUDED * max(limit, loss_of(start.kl))
    gates = []
    for part in further:
        loss = loss_of(part.kl)
        if loss > (allowed if len(part.found) >= _FEWEST_IN_A_RANGE else max(allowed, _GROSS_LOSS)):
            own = part.as_range()
            settled = part.loss_bounds()[0] > allowed or (loss > _GROSS_LOSS and own.tokens >= _FEWEST_IN_A_RANGE)
            detail = f"its KL grows from {start.kl:.2g} at a text's start to {own.kl:.2g}"
            detail += f" at positions {own.first:,} to {own.last:,}"
            detail += "" if settled else f", on {counted(own.tokens, 'token')}. Give it more texts that long"
            gate = fault(copy, "length", detail, loss)
            gates.append(gate.model_copy(update={"settled": settled}))
    yield from sorted(gates, key=lambda gate: not gate.settled)[:1]
