"""Every code block of the README and of docs/ runs, or is checked, as it stands. To try one page:

    pytest -m slow tests/system/test_docs.py -k tutorial

A page is followed from top to bottom in one empty folder. A block's language says what becomes of it:

- `sh`: each command has to exit with 0, or as a comment on it says: `# exits with 1`. Variables and `cd` last.
- `console`: the same for the lines that start with `$ `. The lines under each are what it prints.
- `text`: what the last `sh` or `python` block above it prints, on stdout or stderr.
- `python`: it runs, and keeps the names of the page's earlier blocks.
- `yaml`: a config is saved as `config.yaml`, and loaded. Of a CI pipeline, the commands are parsed.
- `toml`, `json`: it is parsed.
- `plaintext`: a drawing or a listing, which is left alone. Any other block, or an indented one, fails.

A block whose first line is a comment with a file's name, such as `# fog.yaml`, is saved under that name.

Each line of shown output has to be among what is printed, but for its figures and its spacing. Lines may be left out or
wrapped, and `...` stands for any text.

The reader's own files are small stand-ins from `tests/manual/stand_ins.py`, which appear when a block names them:
`a.onnx`, `b.onnx` and `c.onnx` (the LeNets), `float.onnx`, `int8.onnx`, the digits in `seeds/`, and others.

A command that can't run here, such as an install, has to be listed in `tests/manual/exceptions.py`, with the reason.
It is then parsed, and so is each command that a sentence mentions.
"""

import contextlib
import re

import click
import pytest

from tests.manual import exceptions, pages, parsing, shown
from tests.manual.pages import PAGES, Block, Command
from tests.manual.reader import Reader, reaches_out
from tests.manual.stand_ins import StandIns
from tests.support import ROOT

MENTIONED = re.compile(r"(dxonnx|python3?|pip|docker) |tools/|\.ci/")


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    return StandIns(tmp_path_factory.mktemp("stand-ins"))


def follow(blocks, stand_ins):
    with contextlib.closing(Reader(stand_ins)) as reader:
        for block in blocks:
            reader.follow(block)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if pages.blocks(page)])
def test_a_reader_can_follow(page, stand_ins):
    follow(pages.blocks(page), stand_ins)


def test_the_commands_that_sentences_mention_parse():
    for page in PAGES:
        for text in filter(MENTIONED.match, pages.mentions(page)):
            try:
                for words in Command(text).parts:
                    parsing.check(words, whole=False)
            except Exception as error:
                error.add_note(f"{page}: `{text}`")
                raise


def test_no_exception_is_stale():
    commands = [command.text for page in PAGES for block in pages.blocks(page) for command in block.commands]
    patterns = [*exceptions.NOT_RUN, *exceptions.SHORTENED, *exceptions.NEEDS]
    assert [pattern for pattern in patterns if not any(re.search(pattern, text) for text in commands)] == []
    for excuse in exceptions.NOT_RUN.values():
        if excuse.run_by:
            file, _, test = excuse.run_by.partition("::")
            assert (f"def {test}(" if test else "#!") in (ROOT / file).read_text(), excuse.run_by


@pytest.mark.parametrize(
    ("line", "is_printed"),
    [
        ("1,202 findings on lenet1.onnx (37.9%).", True),
        ("noise      1 level", True),
        ("3 findings on ... (2%)", True),
        ("3 findings on lenet4.onnx (2%).", False),
        ("3 failures on lenet1.onnx (2%).", False),
        ("noise 14", True),
        ("noise 14 14 levels", False),
    ],
)
def test_shown_output_may_differ_in_its_figures_alone(line, is_printed):
    assert (shown.unprinted([line], "7 findings on lenet1.onnx (5.0%).\nnoise  14 levels\n") == []) == is_printed


@pytest.mark.parametrize(
    "text",
    [
        "dxonnx fuz a.onnx --seeds seeds",
        "dxonnx fuzz a.onnx --seed seeds",
        "dxonnx fuzz a.onnx --seeds seeds --strategy best",
        "dxonnx fuzz a.onnx",
        "docker run --rm dxonnx diff a.onnx b.onnx --seeds seeds --steps 3",
        "pip install '.[kerass]'",
        "python -m benchmarks.nothing",
        "python -m benchmarks.domains chess",
        "python -m dxonnx.sample_models.driving frames.zip steering.csv --output dave",
        "tools/nothing",
    ],
)
def test_a_wrong_command_fails_without_being_run(text):
    with pytest.raises((AssertionError, click.ClickException, FileNotFoundError)):
        parsing.check(*Command(text).parts, whole=True)


@pytest.mark.parametrize(
    ("text", "is_refused"),
    [
        ("dxonnx fuzz a.onnx --seeds seeds --ray local", True),
        ("RAY_ADDRESS=ray://HOST:10001 python search.py", True),
        ('dxonnx.fuzz(models, seeds, ray="auto")', True),
        ("python -m pip download torch", True),
        ("array = dxonnx.fuzz(models, 'x-ray/').input(finding)", False),
    ],
)
def test_what_may_reach_another_host_is_refused(text, is_refused):
    assert reaches_out(text) == is_refused


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "text", "complaint"),
    [
        ("sh", "dxonnx inspect missing.onnx", "exits with 2"),
        ("sh", "dxonnx --version  # exits with 1", "exits with 0"),
        ("sh", "mkdir out && cd out\ncat nothing | head", "exits with 1"),
        ("sh", "make install", "List it"),
        ("console", "$ dxonnx --version\ndxonnx, edition 1", "edition"),
        ("text", "Passed.", "shows"),
        ("python", "import dxonnx\ndxonnx.fuz", "AttributeError"),
        ("yaml", "search: {step: 3}", "step"),
        ("", "dxonnx demo", "language"),
        ("plaintext", "dxonnx demo", "holds a command"),
    ],
)
def test_a_wrong_block_fails(language, text, complaint, stand_ins):
    with pytest.raises(AssertionError, match=complaint):
        follow([Block("page.md", 1, language, text)], stand_ins)
