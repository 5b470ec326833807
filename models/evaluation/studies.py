"""The SSCDL paper's experiments: train on one day with several seeds, and score on later days."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from ndtc.api.export import export
from ndtc.models.adaptive_egru import AdaptiveEGRU
from ndtc.models.checkpoints import checkpoint_bytes
from ndtc.models.evaluation.days import evaluate, scorable
from ndtc.models.evaluation.recalibration import lengths_for, scores_after
from ndtc.models.sscdl import SSCDL
from ndtc.models.training import EGRURecipe, KalmanRecipe, SSCDLRecipe, WienerRecipe, choose_recipe, fit
from ndtc.models.training.recalibration import Earlier, kind_of, load_earlier
from ndtc.models.training.recipes import Recipe
from ndtc.models.training.sscdl import PAPER_RECIPE
from ndtc.recordings import Recording, RecordingLike
from ndtc.recordings.decoder_form import holds_rates
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike
from ndtc.support.output_folder import OutputFolder, write_folder
from ndtc.support.progress import progress

# The paper masks 0 to 64 of 96 channels.
SWEPT_SHARES = (0, 1 / 12, 1 / 6, 1 / 4, 1 / 3, 1 / 2, 2 / 3)
# These branches learn half of a velocity, so R² and CC say nothing of them.
PARTIAL_BRANCHES = ("direction", "speed")

# Each day's scores, by method and, where it was recalibrated, the seconds of labels.
Scores = dict[tuple[str, float | None], list[dict[str, float]]]


@dataclass(frozen=True)
class Method:
    name: str
    recipe: Recipe
    with_branches: bool = False  # also score each branch of the ensemble alone

    def lasting(self, iterations: int) -> Method:
        if isinstance(self.recipe, WienerRecipe | KalmanRecipe):
            return self
        return replace(self, recipe=replace(self.recipe, iterations=iterations))

    def file_name(self, seed: int) -> str:
        return f"{re.sub(r'[^a-z0-9]+', '-', self.name.lower())}-{seed}.ckpt"


def _plain(recipe: SSCDLRecipe) -> SSCDLRecipe:
    return replace(recipe, masked=0, consistency=0.0, warm_up=1.0)


def _ablation(full: SSCDLRecipe, channels: int) -> list[Method]:
    single = replace(full, branch="velocity")
    return [
        Method("Baseline", _plain(single)),
        Method("Baseline + EMA", replace(single, masked=0, consistency=0.0)),
        Method("Baseline + masking", replace(single, consistency=0.0, warm_up=1.0)),
        Method("Baseline + masking + EMA", replace(single, consistency=0.0)),
        Method("CND", single),
        Method("Baseline ensemble", _plain(full), with_branches=True),
        Method("SSCDL", full, with_branches=True),
    ]


def _masking(full: SSCDLRecipe, channels: int) -> list[Method]:
    counts = sorted({int(share * channels) for share in SWEPT_SHARES})
    return [Method(f"{count} masked", replace(full, masked=count)) for count in counts]


def _decoders(full: SSCDLRecipe, channels: int) -> list[Method]:
    plain = _plain(replace(PAPER_RECIPE, branch="velocity", offline=full.offline))
    return [
        Method("Wiener", WienerRecipe()),
        Method("Wiener + running z-score", WienerRecipe(preprocess=True)),
        Method("Kalman", KalmanRecipe()),
        Method("Kalman + running z-score", KalmanRecipe(preprocess=True)),
        Method("Plain MLP", plain),
        *_ours(full, channels),
    ]


def _ours(full: SSCDLRecipe, channels: int) -> list[Method]:
    return [Method("SSCDL", full), Method("EGRU", EGRURecipe())]


STUDIES = {"ablation": _ablation, "masking": _masking, "decoders": _decoders, "recalibration": _ours}


def _curve(
    earlier: Earlier, seed: int, days: Sequence[Recording], target: str | None, lengths: Sequence[float]
) -> Scores:
    return {
        (kind_of(earlier).upper(), seconds): [
            scores_after(earlier, seed, day, seconds, target) for day in days
        ]
        for seconds in lengths
    }


def _one_run(
    method: Method,
    seed: int,
    training: Recording,
    days: Sequence[Recording],
    target: str | None,
    keep: PathLike | None,
    lengths: Sequence[float],
) -> Scores:
    model = fit(training, method.recipe, seed).model
    if keep is not None:
        write_folder(keep, {method.file_name(seed): checkpoint_bytes(model)})
    if lengths and isinstance(model, Earlier):
        return _curve(model, seed, days, target, lengths)
    models = {method.name: model}
    if method.with_branches and isinstance(model, SSCDL):
        models = {f"{method.name}: {name} branch": model.alone(name) for name in model.branches} | models
    rows: Scores = {}
    for name, one in models.items():
        scores = [
            day.scores() for day in evaluate(export(one, training) if target else one, days, target=target)
        ]
        if target and isinstance(one, AdaptiveEGRU):
            scores = [day.activity | own for day, own in zip(evaluate(one, days), scores, strict=True)]
        if one.settings.get("branch") in PARTIAL_BRANCHES:
            scores = [{key: own[key] for key in ("speed_error", "angle_error")} for own in scores]
        rows[name, None] = scores
    return rows


def study(
    name: str,
    data: RecordingLike | None,
    days: Sequence[RecordingLike],
    *,
    seeds: int = 5,
    jobs: int | None = None,
    target: str | None = None,
    recipe: str | None = None,
    offline: bool = False,
    iterations: int | None = None,
    behaviour: str | None = None,
    bin_s: float | None = None,
    keep: PathLike | None = None,
    earlier: Sequence[Earlier | PathLike] = (),
    seconds: Sequence[float] = (),
) -> list[dict[str, Any]]:
    """A row for each method and day, with each seed's scores, their mean and their standard deviation.

    With `target`, each decoder is exported and scored there. With `jobs` left as None,
    `joblib.parallel_config` decides where, and how many at a time, the runs go.
    The study of recalibration may start from `earlier` decoders, in place of `data`; each counts as a seed.
    """
    if name not in STUDIES:
        raise NdtcError(f"there is no study {name!r}; choose from {', '.join(STUDIES)}")
    if offline and target:
        raise NdtcError("the offline preprocessing cannot be exported; leave out --offline or --target")
    if (earlier or seconds) and name != "recalibration":
        raise NdtcError("--from and --seconds are for the study of recalibration")
    if earlier:
        if data is not None or recipe or offline or iterations or bin_s or keep:
            raise NdtcError("--from trains no first day; leave out --data and the options of its training")
        return _from_earlier(list(map(load_earlier, earlier)), days, behaviour, target, seconds, jobs)
    if data is None:
        raise NdtcError("give the day to train on, with --data")
    full = choose_recipe("sscdl", recipe, offline=offline)
    assert isinstance(full, SSCDLRecipe)
    training = scorable(data, behaviour, bin_s, None)
    rates = holds_rates(training)
    tests = [
        scorable(
            day, behaviour, training.bin_s, training.channels, trained_on=training.behaviour_name, rates=rates
        )
        for day in days
    ]
    for day in tests:
        day.check_sizes(training.counts.shape[1], training.required_behaviour().shape[1])
    lengths = lengths_for(tests, seconds) if name == "recalibration" else []
    methods = STUDIES[name](full, training.counts.shape[1])
    if iterations:
        methods = [one.lasting(iterations) for one in methods]
    if keep is not None:
        OutputFolder(keep).check(method.file_name(seed) for method in methods for seed in range(seeds))
    runs = [
        delayed(_one_run)(method, seed, training, tests, target, keep, lengths)
        for method in methods
        for seed in range(seeds)
    ]
    return _rows(name, runs, tests, jobs)


def _from_earlier(
    models: Sequence[Earlier],
    days: Sequence[RecordingLike],
    behaviour: str | None,
    target: str | None,
    seconds: Sequence[float],
    jobs: int | None,
) -> list[dict[str, Any]]:
    first = models[0]
    if len({(each.bin_s, each.channels, each.behaviour, each.rates) for each in models}) > 1:
        raise NdtcError("the decoders of --from differ in bins, channels or behaviour; study each by itself")
    tests = [
        scorable(day, behaviour, first.bin_s, first.channels, trained_on=first.behaviour, rates=first.rates)
        for day in days
    ]
    lengths = lengths_for(tests, seconds)
    runs = [delayed(_curve)(model, seed, tests, target, lengths) for seed, model in enumerate(models)]
    return _rows("recalibration", runs, tests, jobs)


def _rows(
    name: str, runs: Sequence[object], tests: Sequence[Recording], jobs: int | None
) -> list[dict[str, Any]]:
    by_row: dict[tuple[str, float | None], list[list[dict[str, float]]]] = {}
    with progress(f"Study of {name}", len(runs)) as advance:
        for rows in Parallel(jobs, return_as="generator")(runs):
            for row, scores in rows.items():
                by_row.setdefault(row, []).append(scores)
            advance(1)
    return [
        {"method": method, "recording": day.name}
        | ({} if seconds is None else {"labelled_s": seconds})
        | _over_seeds([scores[index] for scores in each_seed])
        for index, day in enumerate(tests)
        for (method, seconds), each_seed in by_row.items()
    ]


def _over_seeds(scores: Sequence[dict[str, float]]) -> dict[str, Any]:
    values = {key: [one[key] for one in scores] for key in scores[0]}
    return {
        "mean": {key: float(np.mean(each)) for key, each in values.items()},
        "sd": {key: float(np.std(each, ddof=len(each) > 1)) for key, each in values.items()},
        "seeds": values,
    }
