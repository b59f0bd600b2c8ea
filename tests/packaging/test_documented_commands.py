"""The commands that users copy exist, install nothing that is not published, and make changes that Flux keeps."""

import re
from pathlib import Path

import pytest
import typer

from servicescale.cli.main import app
from servicescale.cli.support.arguments import build_grammar

ROOT = Path(__file__).resolve().parents[2]
PAGES = ("README.md", "docs/**/*.md", "examples/**/*.yaml", "charts/*/values.yaml", "charts/*/templates/*.txt")
# `apply`, `create` and `replace --force` write a whole manifest, for an object that no other tool manages.
# `scale` writes a subresource, whose managers Flux does not take over.
_VERBS = "patch|annotate|label|edit|set|taint|replace(?! --force)|rollout restart"
_EDIT = re.compile(rf"kubectl (?:[^`|&;\n]*? )?(?:{_VERBS}) [^`|&;\n]+")
_MANAGER = re.compile(r"--field-manager[= ](\S+)")
# Our command, at the start of a line or a code span, or after a pipe, `&&`, `$(` or `uv run`.
_OUR_COMMAND = re.compile(r"(?:^|`|\$ |\$\(|\| |&& |uv run )servicescale ([^`|&;#)\n]+)", re.MULTILINE)
_INSTALL_BY_NAME = re.compile(r"(?:(?:pip|pipx|uv tool) install|uv add|uvx) (?:-\S+ )*['\"]?servicescale")


def read_pages():
    return [(path.name, path.read_text()) for pattern in PAGES for path in ROOT.glob(pattern)]


def find_edits(text):
    return _EDIT.findall(text.replace("\\\n", " "))


def is_safe(command):
    manager = _MANAGER.search(command)
    return manager is not None and not manager[1].startswith("kubectl")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("kubectl patch failover east -p '{}'", [False]),
        ("Run `kubectl -n shop label ssc web a=b --field-manager=kubectl-mine`.", [False]),
        ("kubectl annotate ssc web \\\n  --field-manager oncall a=b && kubectl edit ssc web", [True, False]),
        ("as `kubectl replace` does; kubectl get pods", []),
    ],
)
def test_edits_are_recognized(text, expected):
    assert [is_safe(command) for command in find_edits(text)] == expected


def test_every_documented_edit_names_its_field_manager():
    edits = [(page, command) for page, text in read_pages() for command in find_edits(text)]
    assert edits
    assert [(page, command) for page, command in edits if not is_safe(command)] == []


@pytest.fixture(scope="module")
def grammar():
    return build_grammar(typer.main.get_command(app))


def find_our_commands(markdown):
    """Return the commands in code blocks and code spans. A sentence may start with the project's name too."""
    code = re.findall(r"```.*?```|`[^`]+`", markdown.replace("\\\n", " "), re.DOTALL)
    return [command for text in code for command in _OUR_COMMAND.findall(text)]


def find_unknown_words(command, grammar):
    words = re.sub(r"\"[^\"]*\"|'[^']*'", "TEXT", command).split()
    while words and grammar.subcommands:
        name = words.pop(0)
        if name not in grammar.subcommands:
            return [name]
        grammar = grammar.subcommands[name]
    flags = [word.strip("[]").partition("=")[0] for word in words if re.match(r"\[?--?[A-Za-z]", word)]
    return [flag for flag in flags if flag not in grammar.takes_value]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("servicescale is on no index. Run `servicescale failover begin east`.", [["begin"]]),
        ("```sh\nservicescale adopt -A --teir=1 | servicescale pack -f - # --help\n```", [["--teir"], []]),
        ("`servicescale failover exempt east geo [--redo]`", [["--redo"]]),
    ],
)
def test_unknown_commands_and_flags_are_recognized(text, expected, grammar):
    assert [find_unknown_words(command, grammar) for command in find_our_commands(text)] == expected


def test_every_documented_command_and_flag_exists(grammar):
    commands = [(page, command) for page, text in read_pages() for command in find_our_commands(text)]
    assert commands
    assert [(page, command) for page, command in commands if find_unknown_words(command, grammar)] == []


def test_no_page_installs_the_package_by_name():
    assert _INSTALL_BY_NAME.search("pip install -U 'servicescale[aws]'")
    assert [page for page, text in read_pages() if _INSTALL_BY_NAME.search(text)] == []
