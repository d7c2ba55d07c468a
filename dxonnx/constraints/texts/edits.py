"""What the constraints on texts share: a move picks a few of the edits that its seed allows."""

import itertools
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np

from dxonnx.config.section import Section
from dxonnx.config.text_specs import EditsSpec
from dxonnx.constraints.base import Constraint, GradientStep, Witness, at_least_one
from dxonnx.constraints.lazy import Streams, Tensor, torch
from dxonnx.errors import ConfigError
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.texts.codes import PAIR_SEPARATOR, is_pair, parts_of, to_codes, to_text, to_texts
from dxonnx.text import counted

NO_EDIT = -1
_PARTS = {"first": (0,), "second": (1,), "both": (0, 1)}
_MENUS_KEPT = 1024
"""Several batches' worth, since a menu is needed at every step."""
_LEAST_WEIGHT = 1e-3
"""As a share of the weightiest site's. No site is ruled out by a gradient, which only holds near the present text."""


@dataclass(frozen=True)
class Site:
    """A stretch of a text, which may be empty, with all that may stand in its place."""

    start: int
    end: int
    replacements: Sequence[str]


class EditMenu:
    """The edits that one text allows, numbered site by site."""

    def __init__(self, text: str, sites: Iterable[Site], longest: int) -> None:
        self.text = text
        self.sites: list[Site] = []
        self._longest = longest
        for site in sites:
            changes = [
                replacement
                for replacement in dict.fromkeys(site.replacements)
                if replacement != text[site.start : site.end]
            ]
            if changes:
                self.sites.append(Site(site.start, site.end, changes))
        self.counts = np.array([len(site.replacements) for site in self.sites], np.intp)
        self.firsts = np.cumsum(self.counts) - self.counts
        self.site_of = np.repeat(np.arange(len(self.sites)), self.counts)
        self.replacements = [replacement for site in self.sites for replacement in site.replacements]

    def made(self, move: Array) -> list[tuple[Site, str]]:
        """Gives the edits that a move makes, from the left.

        A site takes only its first edit, and one for which the text has no room is left out.
        """
        chosen: dict[int, str] = {}
        length = len(self.text)
        for edit in move[move > NO_EDIT].astype(int).tolist():
            site_index = int(self.site_of[edit])
            site = self.sites[site_index]
            growth = len(self.replacements[edit]) - (site.end - site.start)
            if site_index not in chosen and length + growth <= self._longest:
                chosen[site_index] = self.replacements[edit]
                length += growth
        return [(self.sites[site_index], chosen[site_index]) for site_index in sorted(chosen)]

    def edited(self, move: Array) -> str:
        """Gives the text with a move's edits made."""
        text = self.text
        for site, replacement in reversed(self.made(move)):
            text = text[: site.start] + replacement + text[site.end :]
        return text

    def sites_of(self, moves: Array) -> Array:
        """Gives the site of each of the moves' edits, or `NO_EDIT`."""
        return np.where(moves > NO_EDIT, self.site_of[moves], NO_EDIT)

    def edits_at(self, sites: Array, draws: Array) -> Array:
        """Gives, for each site, the one of its edits that a number from 0 to 1 picks."""
        return np.asarray(self.firsts[sites] + (draws * self.counts[sites]).astype(np.intp))

    def weights(self, gradient: Array) -> Array:
        """Rates how much each site matters, up to 1, from the gradient at this text's characters.

        A site between words has no token of its own, and takes after the characters beside it.
        """
        sizes = np.abs(np.nan_to_num(gradient))
        site_sizes = [sizes[x.start : x.end].sum() or sizes[max(x.start - 1, 0) : x.end + 1].sum() for x in self.sites]
        return np.asarray(np.maximum(np.array(site_sizes) / (max(site_sizes, default=0) or 1), _LEAST_WEIGHT))

    def at_the_seed(self, gradient: Array, move: Array) -> Array:
        """Maps a gradient at the characters of the edited text onto those of the seed."""
        for site, replacement in self.made(move):
            end = site.start + len(replacement)
            spread = np.full(site.end - site.start, gradient[site.start : end].sum() / max(site.end - site.start, 1))
            gradient = np.concatenate([gradient[: site.start], spread, gradient[end:]])
        return gradient


class EditConstraint(Constraint):
    """A constraint on texts.

    A move has `max` slots, each with the number of an edit in its seed's `EditMenu`, or `NO_EDIT`.

    Texts are edited on the host, which costs little beside the models that read them.
    """

    Settings: ClassVar[type[Section]] = EditsSpec
    input_types = ("text",)
    smooth = False
    shrinks_unevenly = True
    unit = "edits"
    changed_part = "word"
    """What `max` counts."""

    def __init__(self, form: InputSpec, settings: EditsSpec) -> None:
        super().__init__(form, settings)
        if settings.of_pair and not is_pair(form):
            raise ConfigError(f"{self.kind} has `of_pair`, and the seeds are no pairs of texts.", "Leave it out.")
        self._open_parts = _PARTS[settings.of_pair or "both"] if is_pair(form) else (0,)
        self.most = settings.max
        self.greedy_steps = 2 * self.most + 2
        self.menu = lru_cache(_MENUS_KEPT)(lambda text: EditMenu(text, self._open_sites(text), form.shape[0]))

    def _open_sites(self, text: str) -> Iterator[Site]:
        """Yields the sites that may change. The first text of a pair can't take the mark that ends it."""
        parts = parts_of(text, self.form)
        for index in self._open_parts:
            start = len(text) - len(parts[index]) if index else 0
            is_last = index == len(parts) - 1
            for site in self.sites(parts[index]):
                replacements = [new for new in site.replacements if is_last or PAIR_SEPARATOR not in new]
                yield Site(start + site.start, start + site.end, replacements)

    @abstractmethod
    def sites(self, text: str) -> Iterable[Site]:
        """Gives the stretches of a text that may be edited, from the left and without overlaps."""

    @abstractmethod
    def count_edits(self, seed: str, found: str) -> int | str:
        """Counts the edits that make `found`, or names the rule that it breaks. It shares no code with `sites`."""

    def describe(self) -> str:
        where = f" of the {self.settings.of_pair} text" if self.settings.of_pair in ("first", "second") else ""
        return f"at most {counted(self.most, self.changed_part)}{where}"

    def loosen(self) -> str:
        return f"the `max` of {self.kind}"

    def menus(self, seeds: Tensor) -> list[EditMenu]:
        """Gives the edits that each seed allows."""
        return [self.menu(text) for text in to_texts(seeds.cpu().numpy())]

    def start(self, seeds: Tensor) -> Tensor:
        return seeds.new_full((len(seeds), self.most), NO_EDIT)

    def apply(self, seeds: Tensor, moves: Tensor) -> Tensor:
        texts = [menu.edited(move) for menu, move in zip(self.menus(seeds), moves.cpu().numpy(), strict=True)]
        return seeds.new_tensor(to_codes(texts, seeds.shape[1]))

    def step(self, seeds: Tensor, moves: Tensor, pull: GradientStep, streams: Streams) -> Tensor:
        """Puts a random edit of a site that matters in a free slot, or else in a random one."""
        stepped = moves.cpu().numpy().copy()
        draws = streams.uniform(3).cpu().numpy()
        for menu, move, gradient, draw in zip(self.menus(seeds), stepped, pull.gradient.cpu(), draws, strict=True):
            slot = move.argmin() if move.min() == NO_EDIT else int(draw[0] * self.most)
            weights = menu.weights(menu.at_the_seed(gradient.numpy(), move)) ** 2
            move[slot] = NO_EDIT
            weights[menu.site_of[move[move > NO_EDIT].astype(int)]] = 0
            if weights.any():
                site = np.searchsorted(weights.cumsum(), draw[1] * weights.sum(), side="right")
                move[slot] = menu.edits_at(site, draw[2])
        return moves.new_tensor(stepped)

    def sample(self, seeds: Tensor, streams: Streams) -> Tensor:
        moves = np.full((len(seeds), self.most), NO_EDIT)
        for menu, move, draws in zip(
            self.menus(seeds), moves, streams.uniform(self.most, 2).cpu().numpy(), strict=True
        ):
            free = list(range(len(menu.sites)))
            for slot, (where, which) in enumerate(draws[: len(free)]):
                move[slot] = menu.edits_at(np.array(free.pop(int(where * len(free)))), which)
        return seeds.new_tensor(moves)

    def mutate(self, seeds: Tensor, moves: Tensor, size: Tensor, streams: Streams) -> Tensor:
        redrawn = at_least_one(streams.uniform(self.most), size[:, None])
        return torch.where(redrawn, self.sample(seeds, streams), moves)

    def between(self, seeds: Tensor, near: Tensor, far: Tensor, share: Tensor, streams: Streams) -> Tensor:
        """Adds the edits in a random order, so that a share of a half always keeps half of them."""
        made = far > NO_EDIT
        ranks = (streams.uniform(self.most) + ~made).argsort(dim=1, stable=True).argsort(dim=1, stable=True)
        return torch.where(ranks + 1 <= share[:, None] * made.sum(dim=1, keepdim=True), far, near)

    def measure(self, seeds: Tensor, moves: Tensor) -> Tensor:
        counts = [len(menu.made(move)) for menu, move in zip(self.menus(seeds), moves.cpu().numpy(), strict=True)]
        return seeds.new_tensor(counts)[:, None].expand(-1, 2)

    def size(self, seed: Array, found: Array, witness: Witness) -> float:
        return len(witness["edits"])

    def witness(self, seed: Array, move: Array) -> Witness:
        menu = self.menu(to_text(seed))
        made = menu.made(move)
        return {"edits": [{"at": x.start, "before": menu.text[x.start : x.end], "after": new} for x, new in made]}

    def moves_to(self, seed: Tensor, found: Tensor, witness: Witness) -> Iterator[Tensor]:
        (menu,) = self.menus(seed)
        claimed = {(edit["at"], edit["after"]) for edit in witness["edits"]}
        offered = enumerate(zip(menu.site_of.tolist(), menu.replacements, strict=True))
        edits = [edit for edit, (site, after) in offered if (menu.sites[site].start, after) in claimed]
        yield seed.new_tensor([(edits + [NO_EDIT] * self.most)[: self.most]])

    def check(self, seed: Array, found: Array, witness: Witness) -> str | None:
        before, after = (parts_of(to_text(value), self.form) for value in (seed, found))
        count = 0
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            if old != new and index not in self._open_parts:
                return f"it changes the {'second' if index else 'first'} text of the pair"
            if isinstance(edits := self.count_edits(old, new), str):
                return edits
            count += edits
        if count > self.most:
            return f"it changes {counted(count, self.changed_part)}, past the {self.most} allowed"
        return None


def sparing_first_text(constraint: Constraint) -> Constraint:
    """Gives a constraint that edits only the second text of a pair. One that is told to edit the first is refused."""
    if not (isinstance(constraint, EditConstraint) and is_pair(constraint.form)):
        return constraint
    if constraint.settings.of_pair not in (None, "second"):
        problem = f"{constraint.kind} would edit the query, which says what a row is ranked among."
        raise ConfigError(problem, "Leave out its `of_pair`.")
    return type(constraint)(constraint.form, constraint.settings.model_copy(update={"of_pair": "second"}))


def words_in(text: str) -> Iterator[tuple[int, str]]:
    """Yields each run of letters, with where it starts. It serves for making edits."""
    letters = "".join("a" if character.isalpha() else " " for character in text)
    return ((match.start(), text[match.start() : match.end()]) for match in re.finditer("a+", letters))


def changed_words(seed: str, found: str) -> list[tuple[str, str]] | None:
    """Gives each changed run of letters, before and after, or None if anything else changed.

    It serves the checks, so it shares no code with `words_in`.
    """
    before, after = (["".join(run) for _, run in itertools.groupby(text, str.isalpha)] for text in (seed, found))
    changed = [(old, new) for old, new in itertools.zip_longest(before, after, fillvalue="") if old != new]
    return changed if all(old.isalpha() and new.isalpha() for old, new in changed) else None
