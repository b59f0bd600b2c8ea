import asyncio

import pytest

from servicescale.api.errors import UserError
from servicescale.runtime.client import connect
from servicescale.runtime.credentials import _find_proxy

CONFIG = """
clusters: [{{name: {0}, cluster: {{server: "https://127.0.0.1:1/{0}"}}}}]
users: [{{name: {0}, user: {{token: secret}}}}]
contexts: [{{name: {0}, context: {{cluster: {0}, user: {0}, namespace: {0}}}}}]
current-context: {0}
"""


def opened(kubeconfig, context=None):
    async def main():
        async with connect(kubeconfig, context) as api:
            return api.namespace

    return asyncio.run(main())


def test_merged_kubeconfigs_follow_kubectl(tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).write_text(CONFIG.format(name))
    (tmp_path / "empty").touch()
    merged = ":".join(str(tmp_path / name) for name in ("absent", "empty", "first", "second"))
    assert (opened(merged), opened(merged, "second")) == ("first", "second")


@pytest.mark.parametrize(
    ("text", "context", "cause"),
    [
        ("", None, r"no kubeconfig at \S+ \(it is empty\)"),
        ("a: [", None, "cannot use"),
        ("users:\n\ttoken: secret", None, '/config", line 2'),
        ("a: b", None, "current-context"),
        (CONFIG.format("a"), "b", "name b"),
    ],
)
def test_a_bad_kubeconfig_is_one_line(tmp_path, text, context, cause):
    (tmp_path / "config").write_text(text)
    with pytest.raises(UserError, match=cause) as error:
        opened(tmp_path / "config", context)
    assert "\n" not in str(error.value) and "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("host", "is_proxied"),
    [
        ("127.0.0.1", False),
        ("localhost", False),
        ("192.0.2.1", False),
        ("a.test", False),
        ("a.example", True),
        ("198.51.100.1", True),
    ],
)
def test_the_proxy_is_chosen_as_kubectl_does(monkeypatch, host, is_proxied):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", ".test, 192.0.2.0/24")
    assert _find_proxy(f"https://{host}:6443") == ("http://127.0.0.1:3128" if is_proxied else None)
