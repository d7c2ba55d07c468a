"""The steps of `verify`: search every box, bound every box, and search on where the bounds can't tell."""

from collections.abc import Sequence

from dxonnx.commands.verify.proving import QueryProver
from dxonnx.commands.verify.search import Falsifier
from dxonnx.commands.verify.subject import FlatModel
from dxonnx.commands.verify.vnnlib import Query
from dxonnx.proofs.base import Candidate, Deadline, Open, Outcome, Proved
from dxonnx.proofs.errors import OUT_OF_TIME, NotCovered
from dxonnx.search.allocator import keep_freed_memory

_ROUNDS_BEFORE = 2
_ROUNDS_AFTER = 20
"""Of the search. Those after the bounds are all that can still decide the property."""
_MOST_ROUNDS_BEFORE = 16
"""In all. Where the boxes are many, they are small, and a bound is quicker than a round."""


def decide_property(subject: FlatModel, queries: Sequence[Query], deadline: Deadline) -> Outcome:
    """Gives a confirmed counterexample, a proof for all the queries, or the first reason why one stays open."""
    keep_freed_memory()
    search = Falsifier(subject, deadline)
    if found := _search(search, (list(queries) * _ROUNDS_BEFORE)[:_MOST_ROUNDS_BEFORE], deadline):
        return found
    left: dict[Query, Open] = {}
    slacks = []
    try:
        prover = QueryProver(subject, queries)
        for query in queries:
            outcome = Open(OUT_OF_TIME) if deadline.passed else prover.solve(query, deadline)
            if isinstance(outcome, Candidate):
                return outcome
            if isinstance(outcome, Open):
                left[query] = outcome
            else:
                slacks.append(outcome.slack)
    except NotCovered as error:
        left = dict.fromkeys(queries, Open(str(error)))
    if not left:
        return Proved(min(slacks))
    return _search(search, list(left) * _ROUNDS_AFTER, deadline) or next(iter(left.values()))


def _search(search: Falsifier, queries: Sequence[Query], deadline: Deadline) -> Candidate | None:
    for query in queries:
        if deadline.passed:
            break
        if (found := search.round(query)) is not None:
            return Candidate(found)
    return None
