"""The manual's guides: their commands run as they are written, and print what they quote."""

import pytest

from e2e.harness import manual

pytestmark = pytest.mark.processes


def test_getting_started_goes_from_a_new_cluster_to_a_passed_drill(tmp_path):
    install, *steps = manual.read_steps("docs/getting-started.md")
    # The tests already run in that environment, and a sync would change it under the other workers.
    assert install.commands == "uv sync && . .venv/bin/activate\n"
    manual.run_steps(steps, tmp_path, "sandbox")
    all_quoted = "".join(step.quoted for step in steps)
    assert all(claim in all_quoted for claim in ("decided by oncall", "is viable", "Passed"))


def test_the_shop_goes_from_2x_to_1_3x_and_passes_its_drill(tmp_path):
    steps = manual.read_steps("docs/from-2x-to-1.3x.md")
    manual.run_steps(steps, tmp_path, "shop")
    all_quoted = "".join(step.quoted for step in steps)
    assert all(claim in all_quoted for claim in ("2.00x", "1.33x", "Passed"))
