"""Converts the `[train]` section to a training config, so that the trainer needs no pydantic."""

from dataclasses import fields, replace
from typing import Any

from basketry.config.model_settings import TrainSettings
from basketry.ml.completion.learner import CompletionTrainingConfig
from basketry.ml.models.layers import Architecture
from basketry.ml.runtime.devices import select_device
from basketry.ml.training.objectives import MaskingPolicy

MAX_EPOCH_SIZE_PER_PRODUCT = 2000


def build_training_config(settings: TrainSettings) -> CompletionTrainingConfig:
    """Returns the training config of `settings`. Keys with the name of a field are copied."""
    architecture_keys = {field.name for field in fields(Architecture)}
    architecture = Architecture(**settings.model_dump(include=architecture_keys))
    masking = None
    if settings.masking == "random" or settings.layers != 1:
        architecture = replace(architecture, attention_cap=None, standardise=False)
        masking = MaskingPolicy(settings.mask_rate, settings.min_masked)
    default_rounds = CompletionTrainingConfig.early_stopping_rounds
    converted: dict[str, Any] = {
        "architecture": architecture,
        "masking": masking,
        "upsampling": None if settings.upsampling == "auto" else settings.upsampling,
        "early_stopping_rounds": default_rounds if settings.early_stopping else None,
        "max_epoch_size_per_product": MAX_EPOCH_SIZE_PER_PRODUCT
        if settings.early_stopping
        else None,
        "device": select_device(settings.device),
    }
    copied = settings.model_dump(include={field.name for field in fields(CompletionTrainingConfig)})
    return CompletionTrainingConfig(**copied | converted)
