"""`trace` on LeNet-5s that were trained with some digits of one class labelled as another."""

import time

import numpy as np

import dxonnx
from benchmarks import common
from benchmarks.inputs import trained
from dxonnx.commands.training.pollution import rankings

CASES = ((9, 1, 0.3), (3, 5, 0.3), (9, 1, 0.05), (4, 9, 0.1))


def polluted_case(true: int, given: int, share: float, strategy: str = "boundary") -> list[dict[str, object]]:
    digits, name = common.mnist(), f"{true} as {given}, {share:.0%}"
    members = np.flatnonzero(digits["y_train"] == true)
    polluted = np.random.default_rng(0).choice(members, round(share * len(members)), replace=False)
    labels = digits["y_train"].copy()
    labels[polluted] = given
    suspect, started = (
        trained("lenet5", f"polluted-{true}-{given}-{share}", labels=labels, epochs=2, rng_seed=1),
        time.perf_counter(),
    )
    result = dxonnx.trace(
        common.lenets()[2],
        suspect,
        train=(digits["x_train"], labels),
        config={"search": {"strategy": strategy}},
        out=common.scratch(f"trace-{true}-{given}-{share}"),
        overwrite=True,
    )
    pairs = ", ".join(f"{pair.true_class} as {pair.given_class}" for pair in result.pairs if pair.stands_out)
    rows = [{"pollution": name, "K": len(polluted), "pairs found": pairs, "seconds": time.perf_counter() - started}]
    guilty = np.isin([each.index for each in result.suspects], polluted)
    similarity, dispute = (
        np.array([getattr(each, key) for each in result.suspects]) for key in ("similarity", "dispute")
    )
    for method, scores in rankings(similarity, dispute).items() if pairs else ():
        top, flagged = guilty[np.argsort(-scores)[: len(polluted)]], guilty[scores > 0]
        rows[0][method] = f"{top.mean():.1%}; {flagged.mean():.1%}, {flagged.sum() / len(polluted):.1%}"
    return rows


def main() -> None:
    print("Each method's cell: the share of the top K that is polluted; precision and recall at its own cut-off.")
    common.publish("pollution", [row for case in CASES for row in polluted_case(*case)])
    first, _, fifth = common.lenets()
    clean, source = trained("lenet5", "clean", epochs=2, rng_seed=1), common.data() / "mnist/mnist.npz"
    rows = [
        {"trusted": a.name, "suspect": b.name, "alarm": str(dxonnx.trace(a, b, train=source).alarm)}
        for a, b in ((fifth, clean), (fifth, first), (first, fifth))
    ]
    common.publish("pollution-clean", rows)


if __name__ == "__main__":
    main()
