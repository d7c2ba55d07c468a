"""What a run's findings have in common: a pair of classes, or a direction or a place of the change.

Sound models have habits too, which enough seeds would prove. So a pattern has to be large as well as beyond chance.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from dxonnx.commands.fuzz.report.blame import Basis, Blame
from dxonnx.commands.fuzz.report.overview import constraint_label
from dxonnx.rates import interval
from dxonnx.reports.blocks import place_in_words
from dxonnx.runs.records import Finding
from dxonnx.runs.run import RunData
from dxonnx.text import counted

_CHANCE = 0.005
"""How often each of the two tests may name a pattern where there is none."""
_PAIR_FACTOR = 2
_TRAIT_FACTOR = 4
"""How many times the usual odds a pattern has to have."""
_LEAST_AT_A_PLACE = 0.1
_LEAST_IN_A_DIRECTION = 0.5
"""As shares of the seeds. A sound retraining can give way on a quarter, under a change that neither was trained on."""
_FEWEST_ELSEWHERE = 30
"""With fewer other findings under the same constraint, the usual odds are those of the whole run."""
_DIRECTIONS = {
    ("lighting", "shift"): ("that darkens", "that brightens"),
    ("brightness", "gain"): ("that darkens", "that brightens"),
    ("contrast", "gain"): ("that falls", "that rises"),
    ("rotation", "degrees"): ("that is clockwise", "that is anticlockwise"),
    ("shift", "down"): ("upwards", "downwards"),
    ("shift", "right"): ("to the left", "to the right"),
}
"""By a constraint and a parameter of its witness: the words for a negative and for a positive amount."""


def patterns(run: RunData, blame: Blame) -> list[str]:
    """Gives a sentence for each pattern. A search that was aimed at a model or a class has only those of its aim."""
    settings = run.info.section("search")
    is_aimed = any(settings.get(key) is not None for key in ("target_model", "from_class", "to_class"))
    if is_aimed or blame.basis not in (Basis.LABELS, Basis.MAJORITY, Basis.SEED):
        return []
    return [*_pair_of_classes(run), *_traits_of_the_changes(run, blame)]


def _stands_out(count: int, rival: int, usual_odds: float, factor: float, chance: float) -> bool:
    """Tells whether `count` to `rival` is `factor` times the usual odds, and above those by an exact binomial test."""
    odds = max(usual_odds, 1)
    return count >= factor * odds * rival and interval(count, count + rival, chance)[0] > odds / (1 + odds)


def _pair_of_classes(run: RunData) -> Iterator[str]:
    """Yields the commonest way for two classes to be split among the models, if it beats every other way.

    Each seed has one vote, and classes that many seeds are of need more votes. Holding the winner against each rival
    at half the chance allows for its having been picked as the winner.
    """
    seeds_by_split: dict[tuple[int, ...], set[int]] = defaultdict(set)
    for finding in run.findings:
        split = tuple(answer for answer in finding.predictions if isinstance(answer, int))
        if len(split) == len(finding.predictions) and len(set(split)) == 2:
            seeds_by_split[split].add(finding.seed_index)
    sizes = Counter(seed.predictions[0] for seed in run.logs.seeds.values() if isinstance(seed.predictions[0], int))
    # Seeds of two classes leave the findings no other pair.
    if len(sizes) < 3 or not seeds_by_split:
        return
    first, *rivals = sorted(seeds_by_split, key=lambda split: (-len(seeds_by_split[split]), split))
    seeds = seeds_by_split[first]

    def beats(rival: tuple[int, ...]) -> bool:
        own, theirs = (max(sum(sizes[answer] for answer in set(split)), 1) for split in (first, rival))
        others = seeds_by_split[rival]
        return _stands_out(len(seeds - others), len(others - seeds), own / theirs, _PAIR_FACTOR, _CHANCE / 2)

    if rivals and all(map(beats, rivals)):
        odd = min(reversed(first), key=first.count)
        names = [model.name for model in run.info.models]
        other = next(index for index, answer in enumerate(first) if answer != odd)
        rest = "the others say" if len(names) > 2 and first.count(odd) == 1 else f"{names[other]} says"
        yield (
            f"One mix-up stands out: {names[first.index(odd)]} says {run.task.show(odd)} where {rest} "
            f"{run.task.show(first[other])}, on {counted(len(seeds), 'seed')}. "
            f"No other is on more than {len(seeds_by_split[rivals[0]]):,}."
        )


def _traits(run: RunData, finding: Finding) -> set[str]:
    """Gives the words for the directions of a finding's change, and for the ninths of the image where it lies."""
    move = finding.move
    traits = {
        words[move[name] > 0]
        for (kind, name), words in _DIRECTIONS.items()
        if kind == finding.constraint and move.get(name)
    }
    # Where each image has its own size, the run has no one shape to go by.
    if finding.constraint in ("occlusion", "dirt") and move.get("at") and "size" in move and not run.form.ragged:
        corners = move["at"] if finding.constraint == "dirt" else [move["at"]]
        traits |= {f"at the {place_in_words([*corner, *move['size']], run.form.shape)}" for corner in corners}
    return traits


def _traits_of_the_changes(run: RunData, blame: Blame) -> Iterator[str]:
    """Yields, for each constraint, a direction or place at which one model gives way far more than it does elsewhere.

    Under one constraint a seed has one finding, so the counts are of seeds. The chance is shared among all the tests.
    """
    names = [model.name for model in run.info.models]
    blamed = {key: models[0] for key, models in blame.models.items() if len(models) == 1}
    findings = [each for each in run.findings if each.id in blamed and each.origin == "generated" and not each.target]
    by_trait: dict[tuple[int | None, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        for trait in sorted(_traits(run, finding)):
            by_trait[finding.constraint_id, trait].append(finding)

    def tally(some: Iterable[Finding]) -> Counter[int]:
        return Counter(blamed[each.id] for each in some)

    named = set()
    for (constraint, trait), own in sorted(by_trait.items(), key=lambda item: -len(item[1])):
        model, count = tally(own).most_common(1)[0]
        least = _LEAST_AT_A_PLACE if "at" in own[0].move else _LEAST_IN_A_DIRECTION
        if constraint in named or count < least * run.info.totals.searched_seeds:
            continue
        elsewhere = tally(each for each in findings if each.constraint_id == constraint) - tally(own)
        if elsewhere.total() < _FEWEST_ELSEWHERE:
            elsewhere = tally(findings) - tally(own)
        odds = (elsewhere[model] + 1) / (elsewhere.total() - elsewhere[model] + 1)
        if _stands_out(count, len(own) - count, odds, _TRAIT_FACTOR, _CHANCE / len(by_trait) / len(names)):
            named.add(constraint)
            rest = names[1 - model] if len(names) == 2 else "the others"
            answers = Counter(run.task.show(each.predictions[model]) for each in own if blamed[each.id] == model)
            answer, times = answers.most_common(1)[0]
            shared = f", answering {answer} on {times:,} of them" if 2 * times > count else ""
            yield (
                f"Under {constraint_label(run.info, constraint)} {trait}, {names[model]} gives way on "
                f"{counted(count, 'seed')}{shared}, and {rest} on {len(own) - count:,}."
            )
