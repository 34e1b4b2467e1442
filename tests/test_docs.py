"""The manual's commands, plans and links are real."""

import functools
import itertools
import re
import shlex
from pathlib import Path

import pytest
import typer.main
from markdown_it import MarkdownIt

import agent.cli
import collector.cli.main
from collector.plans import loader
from rackproof.v1.operator_pb2 import ScheduleRequest

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
PROGRAMS = {
    "collector": typer.main.get_command(collector.cli.main.app),
    "rackproof-agent": typer.main.get_command(agent.cli.app),
}
# At the start of a line, after a prompt, a pipe or sudo, and maybe with its folder.
_CALL = re.compile(rf"(?:^|[$|&;] |\bsudo )(?:[\w./]*bin/)?((?:{'|'.join(PROGRAMS)}) .*)", re.MULTILINE)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@functools.cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def parts(page, *kinds):
    return [part for token in tokens(page) for part in (token, *(token.children or ())) if part.type in kinds]


def anchors(page):
    """As GitHub makes them."""
    titles = [
        "".join(part.content for part in inline.children)
        for token, inline in itertools.pairwise(tokens(page))
        if token.type == "heading_open"
    ]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def calls(code):
    for match in _CALL.finditer(code.replace("\\\n", " ")):
        words = shlex.split(match[1], comments=True)
        yield list(itertools.takewhile(lambda word: word not in ("--", "|", "&&", ">"), words))


def unknown_words(words):
    command, unknown = PROGRAMS[words[0]], []
    for word in (word.strip("[]") for word in words[1:]):
        if re.match(r"--?[a-z]", word):
            options = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
            if word.partition("=")[0] not in {"--help", *options}:
                unknown.append(word)
        elif hasattr(command, "commands") and not word.isupper():
            if word not in command.commands:
                return [*unknown, word]
            command = command.commands[word]
    return unknown


@pytest.mark.parametrize(
    ("code", "unknown"),
    [
        ("$ collector nodes --drift  # --odd", []),
        ("cat hosts | collector exec - --sudo -- uname -r", []),
        ("sudo collector tokens create", ["tokens"]),
        ("collector schedule quick \\\n --drift", ["--drift"]),
        ("agent/bin/rackproof-agent doctor --join TOKEN", ["--join"]),
    ],
)
def test_a_wrong_command_would_be_noticed(code, unknown):
    assert [unknown_words(words) for words in calls(code)] == [unknown]


@every_page
def test_commands_and_their_options_exist(page):
    found = [words for code in parts(page, "fence", "code_inline") for words in calls(code.content)]

    assert {shlex.join(words): unknown for words in found if (unknown := unknown_words(words))} == {}


def test_every_command_is_in_the_table_of_commands():
    listed = {code.content.split()[0] for code in parts(PROJECT / "docs/commands.md", "code_inline")}

    assert set(PROGRAMS["collector"].commands) - listed == set()


@every_page
def test_links_lead_somewhere(page):
    def is_broken(target):
        path, _, anchor = target.partition("#")
        file = (page.parent / path).resolve() if path else page
        return not file.exists() or (anchor and anchor not in anchors(file))

    targets = [link.attrGet("href") or link.attrGet("src") for link in parts(page, "link_open", "image")]

    assert [target for target in targets if "://" not in target and is_broken(target)] == []


def test_the_readme_leads_to_every_page():
    linked = {PROJECT / link.attrGet("href").partition("#")[0] for link in parts(PAGES[0], "link_open")}

    assert set(PAGES[1:]) - linked == set()


def test_whole_plans_load():
    plans = {
        f"{page.name}:{code.map[0] + 1}": code.content
        for page in PAGES
        for code in parts(page, "fence")
        if code.info == "yaml" and re.search("^steps:", code.content, re.MULTILINE)
    }
    nodes = [f"gpu{number:03}" for number in range(1, 129)]

    assert plans
    for place, text in plans.items():
        request = ScheduleRequest(plan=ScheduleRequest.PlanFile(name=place, content=text.encode()))
        assert loader.load(request, loader.KnownNodes(nodes, nodes)).steps
