"""The check that a run folder is whole: its logs and files have to bear out what `run.json` says."""

from dxonnx.runs.logs import Logs
from dxonnx.runs.proofs import count_proofs
from dxonnx.runs.records import RunInfo, Totals
from dxonnx.runs.storage import COVERAGE, FINDINGS, FORM, MISSES, PROOFS, ROUNDS, SEED_COVERAGE, SEEDS, RunStorage
from dxonnx.runs.totals import count_totals, fully_searched_seeds


def find_damage(info: RunInfo, logs: Logs, storage: RunStorage) -> str | None:
    """Says what is wrong with a run folder, or gives None if it is whole. `info` has the totals that were saved."""
    if fault := _foreign_record(info, logs):
        return fault
    # A run that is going on, or was killed, has logged more than it had when it last wrote run.json.
    running = info.stopped == "running"
    written = _counts(info.totals)
    for (name, what), count in _counts(count_totals(info, logs)).items():
        expected = written.get((name, what), 0)
        if count < expected or (count > expected and not running):
            return f"run.json counts {expected:,} {what}, but {name} holds {count:,}"
    return None if running else _missing_part(info, logs, storage)


def _counts(totals: Totals) -> dict[tuple[str, str], int]:
    """Gives the totals that a log can confirm, by that log's name and what is counted."""
    counts = {
        (FINDINGS, "generated findings"): totals.findings,
        (FINDINGS, "seeds with findings"): totals.seeds_with_findings,
        (SEEDS, "seeds"): totals.seeds,
        (SEEDS, "seeds that the models disagree on"): totals.split_seeds,
    }
    for each in totals.constraints:
        counts[MISSES, f"seeds searched under constraint {each.constraint_id} ({each.constraint})"] = each.searched
    return counts


def _foreign_record(info: RunInfo, logs: Logs) -> str | None:
    """Names a finding or a seed that doesn't fit the run's models or constraints, if there is one."""
    models = range(len(info.models))
    constraints = range(len(info.constraints))
    for finding in logs.findings.values():
        answers = (finding.predictions, finding.seed_predictions, finding.confidences or finding.predictions)
        if any(len(each) != len(models) for each in answers) or finding.odd_model not in (None, *models):
            return f"finding {finding.id} is not of its models"
        is_property = finding.kind == "property"
        has_constraint = finding.origin == "generated" or is_property
        if finding.constraint_id not in (constraints if has_constraint else [None]) or (
            is_property and not info.properties
        ):
            return f"finding {finding.id} is not of its constraints"
    if any(len(record.predictions) != len(models) for record in logs.seeds.values()):
        return "a seed's record is not of its models"
    return None


def _missing_part(info: RunInfo, logs: Logs, storage: RunStorage) -> str | None:
    """Names a file or a log's line that a finished run has to have and lacks, if there is one."""
    saved = {finding.seed_index for finding in logs.findings.values() if finding.origin == "seed"}
    if lost := [index for index, record in logs.seeds.items() if record.status == "split" and index not in saved]:
        return f"{FINDINGS} lacks {len(lost):,} of the seeds that the models disagree on"
    if info.extent.fully_searched_seeds != len(fully_searched_seeds(info, logs)):
        return f"{ROUNDS} doesn't list the {info.extent.fully_searched_seeds:,} seeds that were fully searched"
    if info.totals.accuracy != count_totals(info, logs).accuracy:
        return f"the answers in {SEEDS} don't give the accuracy in run.json"
    if info.proofs and info.proofs.proved != (count_proofs(info, logs) or info.proofs).proved:
        return f"{PROOFS} doesn't bear out the {len(info.proofs.proved):,} seeds that run.json lists as proved"
    names = [FORM, *([COVERAGE, SEED_COVERAGE] if info.coverage else [])]
    names += [name for finding in logs.findings.values() for name in (finding.file, finding.seed_file)]
    return next((f"{name} is missing" for name in names if not storage.has(name)), None)
