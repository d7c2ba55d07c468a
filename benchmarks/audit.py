"""Does `audit` pass sound versions of a model, and name the defects of the others?

python -m benchmarks.audit [tuning] [held_out] [fresh] [alone] [resnet18]
"""

import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import dxonnx
from benchmarks import audit_models, common
from benchmarks.audit_models import Family, Planted


def is_named(planted: Planted, defect: Any) -> bool:
    """Whether a defect has the planted one's kind, class and place."""
    if defect.kind != planted.kind:
        return False
    if planted.kind == "dead":
        return planted.place in next(iter(defect.neurons.values()))
    if defect.to_class != planted.to_class:
        return False
    if defect.region:
        # Most of its pixels lie on the planted patch, or next to it.
        corner, size = np.reshape(planted.place, (2, 2))
        places = np.array(defect.pixels)[:, :2]
        margin = max(size.max() // 4, 1)
        return bool(((places >= corner - margin) & (places < corner + size + margin)).all(axis=1).mean() > 0.5)
    if planted.kind == "class":
        return defect.from_class == planted.place
    return bool({defect.condition, *(defect.also or ()), *(defect.features or ())} & set(planted.place))


def audited(models: Any, seeds: Any, planted: Planted | None, **options: Any) -> dict[str, object]:
    """One audit's row, with the widest gap of each kind."""
    started = time.process_time()
    result = dxonnx.audit(models, seeds, robustness=False, **options)
    measured = [each for each in (*result.checked, *result.defects[::-1]) if each.rate is not None]
    return {
        "version": Path(models).stem,
        "planted": planted and planted.kind,
        "outcome": result.outcome,
        "named": planted and any(is_named(planted, defect) for defect in result.defects),
        "defects": ", ".join(defect.kind for defect in result.defects),
        "CPU s": time.process_time() - started,
        **{each.kind: each.gap for each in measured},
    }


def family_rows(family: Family, alone: bool = False) -> Iterator[dict[str, object]]:
    data = family.data()
    seeds = pd.DataFrame(data.seeds, columns=data.columns) if data.columns else data.seeds
    config = None if data.columns else {"models": {"default": {"divide": 255}}}
    for path, planted in [(family.file(), None)] * alone + list(family.versions()):
        if not alone or path == family.file() or (planted and planted.kind == "trigger"):
            row = audited(path, seeds, planted, against=None if alone else family.file(), config=config)
            yield {"family": family.name} | row


def report(name: str, rows: list[dict[str, Any]]) -> None:
    common.publish(f"audit-{name}", rows)
    totals = []
    for kind in dict.fromkeys(row["planted"] for row in rows):
        own = [row for row in rows if row["planted"] == kind]
        outcomes = Counter(row["outcome"] for row in own)
        named = sum(row["named"] for row in own) if kind else None
        totals.append({"planted": kind or "nothing", "versions": len(own), **outcomes, "named rightly": named})
    common.publish(f"audit-{name}-totals", totals)


def resnet18() -> None:
    original, backdoored, resnet50 = audit_models.resnets()
    photos = common.data() / "imagenet"
    options = {"config": audit_models.PHOTO_CONFIG, "against": resnet50}
    rows = [
        audited(backdoored, photos, audit_models.PHOTO_PATCH, **options),
        audited(original, photos, None, **options),
    ]
    common.publish("audit-resnet18", rows)


def main() -> None:
    halves = {"tuning": audit_models.tuning_half(), "held_out": audit_models.held_out_half()}
    for name in common.choose({**halves, "fresh": None, "alone": None, "resnet18": None}):
        if name == "resnet18":
            resnet18()
        elif name == "fresh":
            report(name, [row for family in audit_models.fresh_tables() for row in family_rows(family)])
        elif name == "alone":
            families = [family for half in halves.values() for family in half if not family.data().columns]
            report(name, [row for family in families for row in family_rows(family, alone=True)])
        else:
            report(name, [row for family in halves[name] for row in family_rows(family)])


if __name__ == "__main__":
    main()
