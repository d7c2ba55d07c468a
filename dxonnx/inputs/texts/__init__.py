"""Texts are the input type of sentences, which each model's tokenizer turns into its tensors."""

import difflib
import string
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from dxonnx.errors import SeedError
from dxonnx.inputs.base import FileFormat, InputType, Passage, ReadOptions, Sheet
from dxonnx.inputs.form import Array, InputRequirements, InputSpec
from dxonnx.inputs.plans import ModelInput
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.inputs.texts.codes import form_for, is_pair, parts_of, to_codes, to_text, to_texts
from dxonnx.inputs.texts.reader import read_texts
from dxonnx.text import some

_RANDOM_WORDS = (4, 12)
_RANDOM_LETTERS = (2, 7)
"""From and below: about a short sentence."""
_SHOWN_SEPARATOR = " → "
_GRAM = 3
"""Texts are alike by their runs of this many characters, most of which a typo leaves as they are."""


def _encode(value: Array, form: InputSpec, extras: Extras) -> bytes:
    return f"{to_text(value)}\n".encode()


def _decode(data: bytes, form: InputSpec) -> tuple[Array, dict[str, Array]]:
    # Git may have given a run folder Windows' line ends. No stored text has them.
    text = data.decode().replace("\r\n", "\n").removesuffix("\n")
    return to_codes([text], form.shape[0])[0], {}


class TextType(InputType):
    """Reads, saves and shows texts."""

    name = "text"
    plural = "texts"
    needed_as = "texts"
    formats: ClassVar[Mapping[str, FileFormat]] = {"txt": FileFormat(".txt", _encode, _decode, "csv")}
    default_constraints = ("typos", "punctuation")
    unit = "characters"
    shares_one_scale = False
    tokenized = True

    @classmethod
    def read(cls, source: Any, options: ReadOptions) -> Seeds | None:
        return read_texts(source, options)

    @classmethod
    def from_array(cls, array: Array, source: str, options: ReadOptions) -> tuple[InputSpec, Array] | None:
        seeds = read_texts(array, options) if array.dtype.kind == "U" else None
        if seeds is not None and seeds.skipped:
            raise SeedError(f"{source} holds texts that can't be used: {some(seeds.skipped)}.", "Drop those.")
        return None if seeds is None else (seeds.form, seeds.values)

    @classmethod
    def random(
        cls, target: ModelInput, requirements: InputRequirements, count: int, rng: np.random.Generator
    ) -> tuple[InputSpec, Array] | None:
        if not (requirements.takes_tokens and requirements.has_tokenizers):
            return None

        def word() -> str:
            return "".join(rng.choice(list(string.ascii_lowercase), rng.integers(*_RANDOM_LETTERS)))

        texts = [" ".join(word() for _ in range(rng.integers(*_RANDOM_WORDS))) for _ in range(count)]
        form = form_for(texts)
        return form, to_codes(texts, form.shape[0])

    def check_form(self) -> None:
        super().check_form()
        if len(self.form.shape) != 1 or self.form.dtype != "int32":
            raise ValueError("a text is a row of code points")

    def requirements_for_more(self, requirements: InputRequirements) -> InputRequirements:
        return replace(requirements, takes_tokens=True)

    def conform(self, data: Seeds) -> Seeds:
        """Gives the texts in this form. Those that are too long keep their own, which the models take as well."""
        if data.form.kind != self.name:
            raise SeedError(f"{data.source} holds {data.form.kind}s, but the seeds are texts.", "Pass texts.")
        if is_pair(data.form) != is_pair(self.form):
            problem = f"Only one of {data.source} and the seeds holds pairs of texts."
            raise SeedError(problem, "Give both the same columns, and name them as `input.text`.")
        if data.form.shape[0] > self.form.shape[0]:
            return data
        return replace(data, form=self.form, values=to_codes(to_texts(data.values), self.form.shape[0]))

    def as_sheet(self, inputs: Seeds) -> Sheet:
        header = ["text", "text_pair"] if is_pair(self.form) else ["text"]
        return Sheet(header, [parts_of(text, self.form) for text in to_texts(inputs.values)])

    def as_arrays(self, inputs: Seeds) -> dict[str, Any]:
        texts = np.array(self.as_sheet(inputs).rows, str)
        return {"x": texts if is_pair(self.form) else texts.reshape(-1)}

    def spell(self, value: Array, other: Array) -> list[Passage]:
        text, other_text = (_SHOWN_SEPARATOR.join(parts_of(to_text(each), self.form)) for each in (value, other))
        blocks = difflib.SequenceMatcher(None, text, other_text, autojunk=False).get_opcodes()
        passages: list[Passage] = []
        for kind, start, end, _, _ in blocks:
            passage = Passage(text[start:end], kind != "equal")
            # Two swapped letters come as an insertion and a deletion, with one of the letters between them.
            if passage.changed and len(passages) > 1 and len(passages[-1].text) == 1 and passages[-1].text.isalpha():
                passage = Passage(passages[-2].text + passages[-1].text + passage.text, True)
                del passages[-2:]
            passages.append(passage)
        return passages

    def closeness(self, samples: Array, others: Array) -> Array:
        def grams(values: Array) -> list[set[str]]:
            texts = (f" {text.lower()} " for text in to_texts(values))
            return [{text[start : start + _GRAM] for start in range(len(text) - _GRAM + 1)} for text in texts]

        theirs = grams(others)
        return np.array([[len(own & other) / len(own | other) for other in theirs] for own in grams(samples)])
