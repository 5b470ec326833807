"""The recipes by name, and the best decoder that each makes."""

import copy
import dataclasses
import logging
import math
from collections.abc import Callable
from typing import Any

from ndtc.models.checkpoints import save_decoder
from ndtc.models.preprocessing import ASSUMED_BIN_S
from ndtc.models.training.consistency import Trained, repeatable
from ndtc.models.training.egru import EGRURecipe
from ndtc.models.training.linear import KalmanRecipe, WienerRecipe
from ndtc.models.training.recalibration import Earlier, Recalibration, kind_of, load_earlier
from ndtc.models.training.sscdl import PAPER_RECIPE, SSCDLRecipe
from ndtc.recordings import Recording, RecordingLike, load_recording
from ndtc.recordings.decoder_form import holds_rates
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike, check_outputs, named_files, protecting
from ndtc.support.progress import progress

Recipe = SSCDLRecipe | EGRURecipe | WienerRecipe | KalmanRecipe | Recalibration
RECIPES: dict[tuple[str, str | None], Recipe] = {
    ("sscdl", None): SSCDLRecipe(),
    ("sscdl", "paper"): PAPER_RECIPE,
    ("egru", None): EGRURecipe(),
    ("wiener", None): WienerRecipe(),
    ("kalman", None): KalmanRecipe(),
}


def choose_recipe(kind: str, recipe: str | None = None, **settings: Any) -> Recipe:
    """The named recipe for a kind of decoder, with those of `settings` that are not None."""
    if (kind, recipe) not in RECIPES:
        named = f"--recipe {recipe} for {kind}" if recipe else kind
        raise NdtcError(
            f"{named} cannot train on a recording; choose sscdl, sscdl --recipe paper, egru, wiener or kalman"
        )
    return _with_settings(RECIPES[kind, recipe], kind, settings)


def _with_settings(base: Recipe, name_of_base: str, settings: dict[str, Any]) -> Recipe:
    given = {name: value for name, value in settings.items() if value is not None}
    for name in sorted(given.keys() - vars(base).keys()):
        raise NdtcError(f"{name_of_base} does not take the setting {name!r}; leave that option out")
    return dataclasses.replace(base, **given)


def fit(
    recording: Recording,
    recipe: Recipe,
    seed: int = 0,
    output: PathLike | None = None,
    advance: Callable[[float], None] = lambda _: None,
) -> Trained:
    """The recipe's best decoder. Each new best is written to `output` at once, so a kill loses little."""
    if output is not None:
        with protecting(named_files([recording])):
            check_outputs([output])
    best, rates = None, holds_rates(recording)
    with repeatable(seed):
        # A recipe yields at every iteration: now and then its decoder as it stands, otherwise None.
        for latest in recipe.train(recording):
            advance(1)
            if latest and all(map(math.isfinite, latest.rank)) and (not best or latest.rank > best.rank):
                best = copy.deepcopy(latest)
                best.model.eval().settings["behaviour"] = recording.behaviour_name or best.model.behaviour
                best.model.rates = rates
                if output is not None:
                    save_decoder(best.model, output)
    if best is None:
        raise NdtcError(f"training on {recording.name} gave no finite output; check the range of its values")
    return best


def train_on_recording(
    kind: str,
    data: RecordingLike,
    output: PathLike,
    seed: int = 0,
    behaviour: str | None = None,
    bin_s: float | None = None,
    earlier: Earlier | PathLike | None = None,
    **settings: Any,
) -> dict[str, float | str]:
    """Write a decoder's checkpoint and return its figures. `settings` are those of `choose_recipe`.

    Given an `earlier` day's decoder or checkpoint, training carries on from it, and keeps its architecture.
    """
    if earlier is None:
        recipe = choose_recipe(kind, **settings)
        recording = load_recording(data, behaviour=behaviour, bin_s=bin_s)
    else:
        model = load_earlier(earlier)
        if kind != kind_of(model):
            raise NdtcError(f"--from holds an {kind_of(model)}, not the {kind} that was asked for")
        if bin_s not in (None, model.bin_s):
            raise NdtcError("--from keeps the earlier decoder's bins; leave out --bin")
        recording = load_recording(
            data, behaviour, model.bin_s, model.channels, trained_on=model.behaviour, rates=model.rates
        )
        if note := recording.lacking(model.behaviour):
            raise NdtcError(f"{recording.name}: {note}")
        recipe = _with_settings(
            Recalibration.of(model, recording), "--from keeps the architecture, and", settings
        )
    with protecting(named_files([earlier])), progress(f"Training {kind}", recipe.iterations) as advance:
        figures = fit(recording, recipe, seed, output, advance).figures
    if isinstance(recipe, EGRURecipe) and figures["firing"] > recipe.firing:
        logging.getLogger("ndtc").warning(
            "%.3g of the units fire, more than --firing allows; train for more --iterations",
            figures["firing"],
        )
    unknown = f"not stated; filters assume {ASSUMED_BIN_S} s (see --bin)"
    return {
        "behaviour": recording.behaviour_name or "as given",
        "bin_width": f"{recording.bin_s:g} s" if recording.bin_s else unknown,
        **figures,
    }
