"""Training decoders on recordings."""

from ndtc.models.training.consistency import Trained
from ndtc.models.training.egru import EGRURecipe
from ndtc.models.training.linear import KalmanRecipe, WienerRecipe
from ndtc.models.training.recipes import choose_recipe, fit, train_on_recording
from ndtc.models.training.sscdl import SSCDLRecipe

__all__ = [
    "EGRURecipe",
    "KalmanRecipe",
    "SSCDLRecipe",
    "Trained",
    "WienerRecipe",
    "choose_recipe",
    "fit",
    "train_on_recording",
]
