"""Holding a decoder to a baseline and its budgets."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack
from xml.etree import ElementTree

import numpy as np

from ndtc.backends.backend import Options
from ndtc.container import Compiled
from ndtc.features.inputs import detected
from ndtc.machine import GENERIC_BOARD
from ndtc.profile import Profile, phrases, profile
from ndtc.profile.findings import figure_at
from ndtc.profile.profiler import recording_for
from ndtc.quantize.closeness import closeness
from ndtc.recordings import RecordingLike
from ndtc.regression.baseline import Baseline, read_baseline
from ndtc.regression.budgets import DEFAULTS, Budget, Budgets, merged
from ndtc.regression.comparison import change
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike
from ndtc.support.tables import number, printable, table


@dataclass(frozen=True)
class Outcome:
    name: str
    passed: bool
    cells: tuple[str, str, str, str]  # baseline, now, change and budget
    reason: str


@dataclass(frozen=True)
class Check:
    profile: Profile
    outcomes: list[Outcome]
    heading: str

    @property
    def passed(self) -> bool:
        return all(outcome.passed for outcome in self.outcomes)

    @property
    def failures(self) -> list[str]:
        return [f"{outcome.name}: {outcome.reason}" for outcome in self.outcomes if not outcome.passed]

    def __str__(self) -> str:
        rows = [["ok" if each.passed else "FAIL", each.name, *each.cells] for each in self.outcomes]
        listing = table([["", "", "Baseline", "Now", "Change", "Budget"], *rows], left=2)
        confusion = self.profile.figure("task.confusion") and table(phrases.task_rows(self.profile))
        blocks = [printable(self.heading), listing, confusion, "\n".join(self.failures)]
        return "\n\n".join(filter(None, blocks))

    def junit(self) -> bytes:
        counts = {"tests": str(len(self.outcomes)), "failures": str(len(self.failures)), "errors": "0"}
        suites = ElementTree.Element("testsuites", counts)
        name = printable(f"ndtc.{self.profile['target']}")
        suite = ElementTree.SubElement(suites, "testsuite", counts, name=name)
        for outcome in self.outcomes:
            case = ElementTree.SubElement(suite, "testcase", classname=name, name=outcome.name)
            if not outcome.passed:
                ElementTree.SubElement(case, "failure", message=printable(outcome.reason)).text = str(self)
        ElementTree.indent(suites)
        return ElementTree.tostring(suites, "utf-8", xml_declaration=True) + b"\n"


def check(
    decoder: Compiled,
    data: RecordingLike,
    baseline: PathLike,
    target: PathLike = GENERIC_BOARD,
    *,
    budgets: Budgets | None = None,
    record: bool = False,
    behaviour: str | None = None,
    **options: Unpack[Options],
) -> Check:
    """Profile `decoder` and compare with `baseline`; with `record`, write it if the decoder passes.

    Budgets given when recording are kept in the baseline. `options` are `profile`'s.
    """
    # Reading first also keeps --record from overwriting a file of another kind.
    old = read_baseline(baseline) if not record or Path(baseline).exists() else None
    limits = merged(old.budgets if old else {}, budgets or {})
    with detected(decoder, data) as (features, voltage):
        recording = recording_for(decoder, features, behaviour)
    digest = hashlib.sha256(
        recording.counts.astype(recording.counts.dtype.newbyteorder("<")).data
    ).hexdigest()
    if old and not record and old.input != digest:
        raise NdtcError(
            f"{baseline} was recorded on other input than {recording.name}; use that, or record again"
        )
    found = profile(decoder, data if voltage else recording, target, behaviour=behaviour, **options)
    summary = found.summary()
    figures = {name: figure_at(summary, name) for name in DEFAULTS if not name.startswith("outputs.")}
    new = Baseline(
        decoder.digest,
        digest,
        found["target"],
        figures,
        {n: b.text for n, b in limits.items()},
        found.outputs,
    )
    if record or old is None:
        old = new
    elif old.target != new.target:
        raise NdtcError(
            f"{baseline} was recorded on {old.target}, not {new.target}; keep a baseline for each target"
        )

    if not found["fidelity"]["kept"]:
        # Staying near a baseline that had lost its accuracy too, or is this very run, is no pass.
        limits["fidelity.r2"] = Budget("fidelity.r2", "off")
    if figures["task.accuracy"] is not None:
        # An older baseline has an R² against one-hot labels.
        limits["task.r2"] = Budget("task.r2", "off")
    outcomes = _absolutes(found) + _budgeted(old, new, limits)
    if not record:
        heading = f"Decoder {new.decoder[:8]} on {new.target}, against {old.decoder[:8]} in {baseline}"
    elif all(outcome.passed for outcome in outcomes):
        new.save(baseline)
        heading = f"Recorded decoder {new.decoder[:8]} on {new.target} in {baseline}"
    else:
        heading = f"Decoder {new.decoder[:8]} fails on {new.target}, so {baseline} was not recorded"
    return Check(found, outcomes, heading)


def _absolutes(found: Profile) -> list[Outcome]:
    """What must hold whatever the baseline says."""
    return [
        Outcome(verdict.question.lower(), verdict.good, ("", verdict.answer, "", ""), verdict.reason)
        for verdict in phrases.verdicts(found)
        if verdict.good is not None
    ]


def _budgeted(old: Baseline, new: Baseline, limits: dict[str, Budget]) -> list[Outcome]:
    if old.outputs.shape != new.outputs.shape:
        reason = f"their shape is {new.outputs.shape}, and was {old.outputs.shape}"
        cells = str(old.outputs.shape), str(new.outputs.shape), "", ""
        return [Outcome("outputs", passed=False, cells=cells, reason=reason)]
    before = old.figures | {"outputs.r2": 1.0, "outputs.max_error": 0.0}
    near = closeness(old.outputs, new.outputs)
    now = new.figures | {"outputs.r2": near["worst_r2"], "outputs.max_error": near["max_error"]}
    outcomes = []
    for name, budget in limits.items():
        was, value, limit = before.get(name), now[name], budget.limit(before.get(name))
        if limit is None:
            continue
        bound = f"{'at least' if budget.is_floor else 'at most'} {number(limit, 6)}"
        passed = value is not None and (value >= limit if budget.is_floor else value <= limit)
        reason = f"{'not measured' if value is None else number(value, 6)}, and must be {bound}"
        reason += (
            _largest_difference(old, new, int(near["worst_output"]) if name == "outputs.r2" else None)
            if name.startswith("outputs.")
            else f" (baseline {number(was, 6)})"
        )
        outcomes.append(
            Outcome(name, passed, (number(was, 6), number(value, 6), change(name, was, value), bound), reason)
        )
    return outcomes


def _largest_difference(old: Baseline, new: Baseline, output: int | None) -> str:
    differences = np.abs(new.outputs - old.outputs)
    output = int(differences.max(axis=0).argmax()) if output is None else output
    step = differences[:, output].argmax()
    now, before = (number(float(each.outputs[step, output]), 6) for each in (new, old))
    return f"; they differ most at step {step}, output {output}: {now}, and was {before}"
