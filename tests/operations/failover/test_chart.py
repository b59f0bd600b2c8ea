from itertools import cycle, pairwise
from xml.etree import ElementTree

import pytest

from servicescale.api.failover_run import FailoverRun
from servicescale.operations.failover.chart import render_chart
from tests.builders import NOW, after

MARKUP = '</title><script>alert("x")</script>'


def draw(*samples, now=None, **status):
    status["samples"] = [{"seconds": seconds, "ready": ready} for seconds, ready in samples]
    spec = {"failover": "east", "number": 1, "startedAt": NOW}
    run = FailoverRun.parse({"metadata": {"name": "east-1"}, "spec": spec, "status": status})
    return ElementTree.fromstring(render_chart(run, now))


def test_each_tier_is_a_line_of_steps_that_reaches_the_end():
    svg = draw((0, {"0": 2, "5": 3}), (50, {"0": 3, "5": 0}), endedAt=after(100))
    assert {path.get("class"): path.get("d") for path in svg.iter("path")} == {
        "chart-line tier-0": "M52.0 150.0H371.0V89.0H690",
        "chart-line tier-5": "M52.0 89.0H371.0V272.0H690",
    }
    assert "Tier 5: first 3, from 0 to 3, last 0." in svg.get("aria-label")


@pytest.mark.parametrize("count", [0, 7, 150_000])
@pytest.mark.parametrize("seconds", [0, 90, 400 * 86400])
def test_labels_stay_few_inside_and_apart(count, seconds):
    svg = draw((0, dict.fromkeys("012345", count)), now=after(seconds))
    assert len(svg.findall("text[@class='chart-tick']")) <= 14
    heights = [float(text.get("y")) for text in svg.iter("text") if "chart-label" in text.get("class")]
    assert len(heights) == 6 and heights[0] > 0 and heights[-1] < 300
    assert all(lower - upper > 13.8 for upper, lower in pairwise(heights))


@pytest.mark.parametrize(("seconds", "shown"), [((0, 0), 2), ((1, 2), 2), ((999, 1000), 2), (range(40), 10)])
def test_phases_that_change_close_together_keep_their_labels(seconds, shown):
    phases = cycle(["Active", "FailingBack"])
    events = [{"type": "PhaseChanged", "time": after(second), "message": next(phases)} for second in seconds]
    svg = draw((0, {"0": 1}), events=events, endedAt=after(1000))
    labels = sorted((float(text.get("x")), text.text) for text in svg.findall("text[@class='chart-marker-label']"))
    assert [label for _, label in labels] == (["Active", "Failing back"] * 20)[-shown:]
    assert labels[0][0] >= 0
    assert all(x + 7 * len(label) < next_x for (x, label), (next_x, _) in pairwise([*labels, (800, "")]))


def test_text_stays_text_and_nothing_has_a_style_of_its_own():
    svg = draw((0, {MARKUP: 1}), holds=[{"cause": "Requested", "message": MARKUP, "since": after(1)}], now=after(9))
    assert svg.find("rect/title").text == MARKUP
    assert not [element for element in svg.iter() if element.tag == "script" or "style" in element.attrib]


def test_a_run_without_samples_has_empty_axes():
    assert draw().find("path") is None
