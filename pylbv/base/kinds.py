"""The classes that a model file may hold. The names on the left are part of the file format and never change.

A subsystem's registry entry may list further kinds, in `stored`.
"""

from dataclasses import fields
from pkgutil import resolve_name
from typing import Any

KINDS = {
    # features
    "mfcc_options": "pylbv.systems.features.options.MfccOptions",
    "vad_options": "pylbv.audio.options.VadOptions",
    "normalisation_options": "pylbv.systems.features.options.NormalisationOptions",
    "sdc_options": "pylbv.systems.features.options.SdcOptions",
    "feature_options": "pylbv.systems.features.options.FeatureOptions",
    "cepstral_front_end": "pylbv.systems.features.front_end.CepstralFrontEnd",
    # GMMs and subspaces
    "gmm": "pylbv.systems.gmm.mixture.Gmm",
    "shortlists": "pylbv.systems.gmm.mixture.Shortlists",
    "branch_gmms": "pylbv.systems.gmm.mixture.BranchGmms",
    "gmm_sums": "pylbv.systems.gmm.estimation.GmmStatistics",
    "space": "pylbv.systems.ivector.subspace.Subspace",
    "space_prior": "pylbv.systems.ivector.estimation.SubspacePrior",
    "space_sums": "pylbv.systems.ivector.estimation.SubspaceStatistics",
    "factor_extractor": "pylbv.systems.ivector.subspace.IvectorExtractor",
    "kaldi_aligner": "pylbv.systems.ivector.kaldi_extractor.KaldiAligner",
    "kaldi_extractor": "pylbv.systems.ivector.kaldi_extractor.KaldiExtractor",
    "accumulation_task": "pylbv.recipe.steps.accumulation.EmIterationTask",
    # classifiers
    "linear_classifier": "pylbv.backends.linear.LinearClassifier",
    # phonotactics
    "counting_options": "pylbv.systems.phones.options.CountingOptions",
    "but_decoder": "pylbv.systems.phones.decoders.ButDecoder",
    "sphinx_decoder": "pylbv.systems.phones.decoders.SphinxDecoder",
    "ngram_extractor": "pylbv.systems.phones.extractor.NgramExtractor",
    "sparse_classifier": "pylbv.backends.linear.SparseClassifier",
    # pretrained encoders
    "encoder_weights": "pylbv.systems.neural.weights.Weights",
    "encoder": "pylbv.systems.neural.encoder.Encoder",
    "pooled_states": "pylbv.systems.neural.front_end.PooledStates",
    "reduced_frames": "pylbv.systems.neural.front_end.ReducedFrames",
    "pooling": "pylbv.systems.neural.pooling.Pooling",
    "part_detectors": "pylbv.systems.neural.first_classifier.PartDetectors",
    "borrowed_logits": "pylbv.systems.neural.first_classifier.SelectedLogits",
    "parts_classifier": "pylbv.systems.neural.first_classifier.PartsClassifier",
    "cascade": "pylbv.systems.neural.cascade.Cascade",
    "cascade_pooling": "pylbv.systems.neural.cascade.CascadePooling",
    "timed_cascade_pooling": "pylbv.systems.neural.branch_stage.TimedCascadePooling",
    "head": "pylbv.systems.neural.heads.LdaHead",
    "logits": "pylbv.systems.neural.logits.Logits",
    "acceptance": "pylbv.systems.neural.rejection.EncoderDetector",
    "rejection": "pylbv.systems.neural.rejection.OutOfSetDetector",
    "second_opinion": "pylbv.systems.neural.classifier.ZeroShotStage",
    "tier": "pylbv.systems.neural.classifier.TrainedStage",
    "branch_stage": "pylbv.systems.neural.branch_stage.BranchStage",
    "tiered_classifier": "pylbv.systems.neural.classifier.CascadeClassifier",
    # backends and fusion
    "backend_options": "pylbv.backends.options.BackendOptions",
    "backend": "pylbv.backends.backend.Backend",
    "z_norm": "pylbv.backends.normalisation.ZNorm",
    "t_norm": "pylbv.backends.normalisation.TNorm",
    "affine": "pylbv.backends.gaussian.Affine",
    "diagonal_gaussians": "pylbv.backends.gaussian.DiagonalGaussians",
    "student_densities": "pylbv.backends.gaussian.StudentDensities",
    "mixtures": "pylbv.backends.mixture.Mixtures",
    "durations": "pylbv.backends.calibration.DurationRange",
    "calibration": "pylbv.backends.calibration.Calibration",
    "fusion": "pylbv.fusion.fusion.Fusion",
    # the whole model
    "model": "pylbv.recogniser.model.structure.Model",
    "chain": "pylbv.recogniser.model.structure.System",
    "added_detectors": "pylbv.recogniser.model.structure.AddedDetectors",
    "kept_examples": "pylbv.recogniser.model.structure.EnrollmentExamples",
    "coarse_vectors": "pylbv.recogniser.model.structure.QuantisedVectors",
}
_KIND_OF = {location: kind for kind, location in KINDS.items()}
_SUBSYSTEM_KINDS = "pylbv.systems.registry:STORED"


def get_class(kind: str) -> type | None:
    """Return the class that is stored as `kind`, or None if there is none."""
    return resolve_name(KINDS[kind]) if kind in KINDS else resolve_name(_SUBSYSTEM_KINDS).get(kind)


def get_kind(cls: type) -> str:
    """Return the name under which `cls` is stored."""
    kind = _KIND_OF.get(f"{cls.__module__}.{cls.__name__}")
    return kind or {stored_class: kind for kind, stored_class in resolve_name(_SUBSYSTEM_KINDS).items()}[cls]


def get_field_names(cls: Any) -> dict[str, str]:
    """Return the field names of the dataclass `cls` by their stored names, which never change. None is omitted."""
    names = {field.metadata.get("stored_as", field.name): field.name for field in fields(cls)}
    names.pop(None, None)
    return names


def get_stored_members(instance: Any) -> dict[str, Any]:
    """Return the field values of the dataclass `instance` by their stored names."""
    return {stored: getattr(instance, name) for stored, name in get_field_names(instance).items()}
