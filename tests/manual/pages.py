"""Reads the manual: its code blocks, the commands in them, and the commands that its sentences mention."""

import re
import shlex
import subprocess
from dataclasses import dataclass, field
from functools import cache

from markdown_it import MarkdownIt

from tests.support import ROOT

PAGES = [path.relative_to(ROOT).as_posix() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]]
SHELLS = ("sh", "bash", "console")
_FILE_NAME = re.compile(r"# ([\w./-]+\.(?:ya?ml|py|toml))\b")
_TITLE = re.compile(r'title="([^" ]+\.\w+)"')
_EXIT_CODE = re.compile(r"#.*\bexits (?:with )?(\d+)")


@dataclass
class Command:
    text: str
    shown: list[str] = field(default_factory=list)
    """The lines under it in a `console` block."""

    @property
    def code(self):
        stated = _EXIT_CODE.search(self.text)
        return int(stated[1]) if stated else 0

    @property
    def parts(self):
        """The words of each simple command in it, as between `&&` or `|`, before the shell expands them."""
        line = re.sub(r"\$\([^()]*\)", "$OUTPUT", self.text.replace("\\\n", " "))
        lexer = shlex.shlex(line.partition("<<")[0], posix=True, punctuation_chars="&|;")
        lexer.whitespace_split = True
        parts = [[]]
        for word in lexer:
            if set(word) <= set("&|;"):
                parts.append([])
            else:
                parts[-1].append(word)
        return [words for words in parts if words]


@dataclass
class Block:
    page: str
    line: int
    info: str
    text: str

    @property
    def place(self):
        return f"{self.page}:{self.line}"

    @property
    def language(self):
        return self.info.partition(" ")[0]

    @property
    def file_name(self):
        named = _TITLE.search(self.info) or _FILE_NAME.match(self.text)
        return named and named[1]

    @property
    def commands(self):
        return _commands(self.text, prompted=self.language == "console") if self.language in SHELLS else []


@cache
def _is_whole(text):
    """Whether bash would run this much, or wait for more of a quotation, a loop or a here-document."""
    if text.endswith("\\"):
        return False
    if text.startswith("dxonnx") and not set(text) & set("'\"<&|"):
        return True
    return not subprocess.run(["bash", "-n", "-c", text], capture_output=True).stderr


def _commands(text, prompted):
    commands = []
    for line in text.splitlines():
        if commands and not _is_whole(commands[-1].text):
            commands[-1].text += "\n" + line
        elif prompted and not line.startswith("$ "):
            commands[-1].shown.append(line)
        elif line.strip() and not line.lstrip().startswith("#"):
            commands.append(Command(line.removeprefix("$ ")))
    return commands


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text("utf-8"))


def blocks(page):
    code = [token for token in _tokens(page) if token.type in ("fence", "code_block")]
    return [Block(page, token.map[0] + 1, token.info.strip(), token.content) for token in code]


def mentions(page):
    """The text of each code span."""
    return [span.content for token in _tokens(page) for span in token.children or () if span.type == "code_inline"]
