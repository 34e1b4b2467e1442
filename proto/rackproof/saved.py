"""Text and YAML as people save them.

YAML is composed and never constructed: every scalar stays text until the key that owns it says what it
means, and a repeated key is still there to be refused.
"""

import codecs
import itertools
import re
from pathlib import Path
from typing import Any

import yaml

LARGEST_FILE = 2 * 2**20
# Aliases can make a few lines stand for any amount, so these count each use of one.
MOST_VALUES = 250_000
MOST_CHARACTERS = 8 * 2**20
_DEEPEST = 100


class YamlError(Exception):
    """Its message names the file and the line."""


def content_of(path: Path) -> bytes:
    """Enough of a YAML file for `compose` to accept or refuse it, even if it has no end."""
    with path.open("rb") as file:
        return file.read(LARGEST_FILE + 1)


def decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", errors="replace")
    else:
        try:
            text = content.decode()
        except UnicodeDecodeError:
            text = content.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    # Web pages and chat add no-break and zero-width spaces, which nobody can see to remove.
    text = text.translate({0xA0: " ", 0x202F: " ", 0x200B: None, 0xFEFF: None}).rstrip("\x1a\0")
    lines = [line.rstrip(" \t") for line in re.split(r"(?<!\r)\r++\n|\r|\n", text)]
    # YAML allows a tab after a colon or before a comment, and PyYAML does not.
    return "\n".join(re.sub(r"(?<=[:,-])\t+|(?<!\t)\t++(?= *#)", " ", line) for line in lines)


def is_empty(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def line_of(node: yaml.Node) -> int | None:
    return node.start_mark.line + 1 if node.start_mark else None


def compose(name: str, content: bytes) -> yaml.Node | None:
    """The file's one document, or None if it has none."""
    if len(content) > LARGEST_FILE:
        raise YamlError(f"{name}: too large: a YAML file holds at most {LARGEST_FILE >> 20} MiB")
    text = decode(content)
    try:
        documents = [node for node in yaml.compose_all(text, _Loader) if not is_empty(node)]
    except _TooManyValues:
        raise YamlError(
            f"{name}: too large: a YAML file holds at most {MOST_VALUES:,} keys and values"
        ) from None
    except (ValueError, OverflowError):  # PyYAML's scanner does not check its numbers.
        raise YamlError(f"{name}: not valid YAML: an escape or a version number is out of range") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(name, text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise YamlError(
            f"{name}:{line}: not a text file: it has the character {error.character:#04x}"
        ) from None
    except RecursionError:
        raise YamlError(f"{name}: nested too deeply") from None
    if len(documents) > 1:
        raise YamlError(f"{name}:{line_of(documents[1])}: a second YAML document; a file holds one")
    if not documents:
        return None
    check_expansion(name, documents[0], "aliases")
    return documents[0]


def check_expansion(name: str, document: yaml.Node, what: str) -> None:
    """Refuses a document whose shared parts would be too much to read at each place that has them."""
    sizes: dict[int, tuple[int, int] | None] = {}

    def refuse(node: yaml.Node, why: str) -> YamlError:
        return YamlError(f"{name}:{line_of(node) or line_of(document)}: {why}")

    def measure(node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return 1, len(node.value)
        if id(node) in sizes:
            if (known := sizes[id(node)]) is None:
                raise refuse(node, "nested too deeply: through an alias, this holds or merges itself")
            return known
        sizes[id(node)] = None
        values, characters = 1, 0
        for part in node.value if isinstance(node, yaml.SequenceNode) else itertools.chain(*node.value):
            more = measure(part)
            values, characters = values + more[0], characters + more[1]
            if values > MOST_VALUES or characters > MOST_CHARACTERS:
                raise refuse(
                    node,
                    f"too large: with its {what} written out, this has more than {MOST_VALUES:,} "
                    f"keys and values or {MOST_CHARACTERS >> 20} MiB of text",
                )
        sizes[id(node)] = values, characters
        return values, characters

    try:
        measure(document)
    except RecursionError:
        raise YamlError(f"{name}: nested too deeply") from None


class _TooManyValues(Exception):
    pass


class _Loader(yaml.SafeLoader):
    """Stops early, since each value takes some hundred bytes of memory for as few as two of text."""

    _values = 0

    def fetch_flow_collection_start(self, kind: type[Any]) -> None:
        if self.flow_level >= _DEEPEST:  # The scanner takes quadratic time over open brackets.
            raise RecursionError
        super().fetch_flow_collection_start(kind)

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self._values += 1
        if self._values > MOST_VALUES:
            raise _TooManyValues
        node = super().compose_node(parent, index)
        if isinstance(node, yaml.ScalarNode) and not node.value.isascii():
            # JSON escapes a rare character as two halves. PyYAML leaves them apart, and they cannot be sent.
            node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return node


def _syntax_error(name: str, text: str, error: yaml.MarkedYAMLError) -> YamlError:
    mark = error.problem_mark or error.context_mark
    lines = text.split("\n")
    number = min(mark.line, len(lines) - 1) if mark else 0
    message = f"{name}:{number + 1}: not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line != number:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    if "\t" in lines[number]:
        message += ". Indent with spaces, not tabs."
    elif "${" in lines[number]:
        message += '. Inside {} or [], write an input as $name, or in quotes: "${name}".'
    elif re.search(r"\w\[", lines[number]):
        message += '. Inside {} or [], put a node range in quotes: "gpu[1-4]".'
    return YamlError(message)
