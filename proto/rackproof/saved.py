"""Text and YAML as people save them.

YAML is composed and never constructed: every scalar stays text until the key that owns it says what it
means, and a repeated key is still there to be refused.
"""

import codecs
import re

import yaml


class YamlError(Exception):
    """Its message names the file and the line."""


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
    lines = [line.rstrip(" \t") for line in re.split(r"\r*\n|\r", text)]
    # YAML allows a tab after a colon or before a comment, and PyYAML does not.
    return "\n".join(re.sub(r"(?<=[:,-])\t+|\t+(?= *#)", " ", line) for line in lines)


def is_empty(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def line_of(node: yaml.Node) -> int | None:
    return node.start_mark.line + 1 if node.start_mark else None


def compose(name: str, content: bytes) -> yaml.Node | None:
    """The file's one document, or None if it has none."""
    text = decode(content)
    try:
        documents = [node for node in yaml.compose_all(text, yaml.SafeLoader) if not is_empty(node)]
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
    return documents[0] if documents else None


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
