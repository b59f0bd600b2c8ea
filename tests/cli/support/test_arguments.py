import pytest
import typer

from servicescale.api.errors import InputError
from servicescale.cli.main import app
from servicescale.cli.support.arguments import build_grammar, normalize_arguments

GRAMMAR = build_grammar(typer.main.get_command(app))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--kubeconfig k -n shop explain web", "explain --kubeconfig k -n shop web"),
        ("--context=c -nshop explain web -o=json", "explain --context c -nshop web -o json"),
        ("-n adopt intent --context set set web me", "intent set -n adopt --context set web me"),
        ("-A release --all --dry-run=server", "release -A --all --dry-run"),
        ("adopt deploy/web --dry-run=none -n=shop", "adopt deploy/web -n shop"),
        ("adopt deploy/web --dry-run=maybe", "adopt deploy/web --dry-run=maybe"),
        ("intent set web me --reason -n=1 --min 1", "intent set web me --reason -n=1 --min 1"),
        ("explain -- -n=x", "explain -- -n=x"),
        ("--kubeconfig k crds --context=c -o json", "crds -o json"),
        ("-n shop failover start east", "failover start -n shop east"),
        ("--context a doctor --context a", "doctor --context a --context a"),
        ("intent set web me --context a --reason --context=b", "intent set web me --context a --reason --context=b"),
        ("-n shop --help", "--help"),
        ("-n shop nonsense", "nonsense"),
        ("", ""),
    ],
)
def test_kubectls_habits_are_understood(typed, meant):
    assert normalize_arguments(typed.split(), GRAMMAR) == meant.split()


def list_commands(grammar, path=()):
    if not grammar.subcommands:
        yield path
    for name, subcommand in grammar.subcommands.items():
        yield from list_commands(subcommand, (*path, name))


SEVERAL_CONTEXTS = {
    "capacity",
    "doctor",
    "explain",
    "failover",
    "intent",
    "recommend",
    "status",
    "ui",
}


def test_a_command_takes_several_contexts_or_refuses_the_second():
    for command in list_commands(GRAMMAR):
        words = ["--context", "a", *command, "--context=b"]
        if command[0] in SEVERAL_CONTEXTS:
            assert normalize_arguments(words, GRAMMAR) == [*command, "--context", "a", "--context", "b"]
        else:
            with pytest.raises(InputError, match="takes one --context, and got a, b"):
                normalize_arguments(words, GRAMMAR)
