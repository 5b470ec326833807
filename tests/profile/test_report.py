from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from profiled_decoders import COUNTS, mlp, ndtc_command, recording

from ndtc.backends.backend import Measurement
from ndtc.backends.runner import Trace
from ndtc.profile.report import render_html

NAME = '<script>"*/ $x$ [red] {{ 1 }} 层'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_whole_in_itself_and_starts_with_the_verdict():
    profile = mlp().profile(recording())
    page = Page(html := render_html(profile))
    assert len(page.links) == 4
    assert all(link.startswith("data:image/") for link in page.links)
    order = [
        "Fits",
        "On time",
        "Accuracy",
        "The graph",
        "over time",
        "Events",
        "deadline",
        "Memory",
        "error enters",
        "Energy",
    ]
    assert sorted(order, key=page.text.index) == order
    assert profile["energy"]["source"] in page.text
    assert html == render_html(profile)


def test_names_stay_text():
    profile = mlp(first=NAME).profile(replace(recording(), name=NAME + "\x1b[2J\udcff", behaviour_name=NAME))
    page = Page(render_html(profile).encode().decode())
    assert "script" not in page.tags
    assert page.text.count(NAME) >= 4
    assert NAME in str(profile)
    assert "\x1b" not in str(profile)


@pytest.mark.parametrize(("target", "steps"), [("float", 600), ("host", 1)])
def test_what_a_target_cannot_tell_is_said(target, steps):
    text = Page(render_html(replace(mlp(), bin_s=None).profile(COUNTS[:steps], target))).text
    assert "no sourced energy figure" in text
    assert "deadline" not in text


def test_the_report_never_replaces_an_input(files):
    before = (files / "r.npz").read_bytes()
    assert ndtc_command("profile", "d.ndtc", "--input", "r.npz", "--html", "r.npz").exit_code == 1
    assert (files / "r.npz").read_bytes() == before


def test_processing_elements_are_mapped(monkeypatch):
    element = {"x": 0, "y": 0, "cycles_mean": 90.5, "cycles_max": 120, "ram": 3000, "ram_size": 131072}
    pes = [
        element | {"index": 0, "layers": ["fc1"], "sends_to": [1]},
        element | {"index": 1, "x": 1, "layers": [NAME], "sends_to": []},
    ]

    def measure(_, decoder, inputs):
        trace = Trace(decoder.run(inputs, "reference"), np.full(len(inputs), 120), details={"pes": pes})
        memory = {"fits": True, "flash": 0, "ram": 6000, "ram_size": 262144}
        return Measurement("spinnaker2", trace, clock_hz=300e6, worst_case=150, memory=memory)

    monkeypatch.setattr("ndtc.spinnaker2.backend.Spinnaker2.measure", measure)
    profile = mlp().profile(COUNTS, "spinnaker2", pes=2)
    assert profile["latency"]["worst_case_s"] == 5e-7
    assert f"PE 1 {NAME} 90.5 cycles" in " ".join(Page(render_html(profile)).text.split())
    assert "0: fc1" in str(profile)
