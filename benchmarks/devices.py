"""The same search on a machine's cores and on its GPU: `python -m benchmarks.devices [CASE...]`."""

import os

from benchmarks import common
from benchmarks.cases import CASES, Judge
from benchmarks.contestants import dxonnx_entry

_SETTINGS = {
    "one core": {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
    "all cores": {"CUDA_VISIBLE_DEVICES": ""},
    "GPU": {},
}


def main() -> None:
    given = dict(os.environ)
    for name in common.choose({name: CASES[name] for name in ("lenets-2000", "cifar10")}):
        rows = []
        judge = Judge(CASES[name]())
        for label, settings in _SETTINGS.items():
            os.environ.clear()
            os.environ.update(given | settings)
            entry, _ = common.isolated(dxonnx_entry, name, {"device": "auto"})
            real = judge.real(entry.indexes, entry.inputs)
            rows.append(
                {"on": label, "verified": int(real.sum()), "refused": int((~real).sum()), "seconds": entry.seconds}
            )
        common.publish(f"devices-{name}", rows)


if __name__ == "__main__":
    main()
