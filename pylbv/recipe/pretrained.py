"""A UBM and an i-vector extractor that were trained elsewhere, by us or by Kaldi, and the settings that they bring."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pylbv.base.command_line import read_config
from pylbv.base.model_file import load_model
from pylbv.base.options import build_options, format_value, iterate_parameters, iterate_values
from pylbv.errors import InputError
from pylbv.kaldi.archives import Archive
from pylbv.recipe.options import Recipe
from pylbv.recogniser.model.structure import CEPSTRAL, Model
from pylbv.systems.features.options import FeatureOptions, VadOptions
from pylbv.systems.gmm.mixture import Gmm
from pylbv.systems.ivector import kaldi_models
from pylbv.systems.ivector.kaldi_extractor import MIN_POST, NUM_GSELECT, FullGmm, KaldiExtractor
from pylbv.systems.ivector.subspace import IvectorExtractor

log = logging.getLogger(__name__)

# Settings of the front end that may differ from the model's.
_OVERRIDABLE = ("vad", *asdict(VadOptions()), "dither", "allow_downsample", "allow_upsample", "vtln_low", "vtln_high")
_SAMPLED_UTTERANCES = 200
# Symmetric KL divergences, in nats per dimension.
_MAX_DIVERGENCE = 2.0  # variances that differ sixfold, or means 1.4 standard deviations apart
_WARNING_DIVERGENCE = 0.15  # another delta window gives about 0.25, but very different speech may too
_NEURAL_FRAMES = "an encoder's frames, whose projection is fitted to each experiment"
_NEURAL_MODEL_MESSAGE = f"models {_NEURAL_FRAMES}; give one that was trained without --frames neural"


def read_ubm(path: Path) -> Gmm:
    """Read the UBM from `path`: a Kaldi GMM, which is diagonalised, or any pylbv model that contains one."""
    if not h5py.is_hdf5(path):
        gmm = kaldi_models.read_kaldi_gmm(path)
        return gmm.to_diagonal() if isinstance(gmm, FullGmm) else gmm
    for component in _load_components(path):
        if isinstance(component, KaldiExtractor):
            return component.aligner.diagonal_ubm
        holder = getattr(component, "gmms", component)  # any other extractor has its GMMs or its UBM
        ubm = getattr(holder, "ubm", holder)
        if isinstance(ubm, Gmm):
            return ubm
    raise InputError(f"{path} has no UBM; give an experiment's models/ubm.h5, or a model with the system tv or lbv")


def read_extractor(path: Path, ubm_path: Path | None) -> IvectorExtractor | KaldiExtractor:
    """Read the total variability extractor from `path`: Kaldi's final.ie, or a pylbv model.

    Only a final.ie needs `ubm_path`, which defaults to the final.ubm in its directory.
    """
    if not h5py.is_hdf5(path):
        subspace = kaldi_models.read_kaldi_subspace(path)
        ubm = kaldi_models.read_kaldi_gmm(ubm_path or _find_sibling_ubm(path))
        return KaldiExtractor.from_kaldi_models(ubm, subspace, NUM_GSELECT, MIN_POST)
    for component in _load_components(path):
        if isinstance(component, KaldiExtractor) or _is_tv_extractor(component):
            return component
    raise InputError(
        f"{path} has no i-vector extractor; give an experiment's models/tv/extractor.h5, from which lbv's subspaces "
        "are adapted too, or give this file to --ubm"
    )


def resolve_pretrained_options(run_options: Mapping[str, Any], explicit_options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `run_options` updated with the settings that the --ubm and --extractor models were trained with.

    Raise an InputError if a setting that the user gave, in `explicit_options`, contradicts them.
    """
    paths = {name: run_options[name] for name in ("ubm", "extractor") if run_options.get(name)}
    for name, path in paths.items():
        if not path.is_file():
            raise InputError(f"--{name}: there is no file {path}; check the path")
    if run_options.get("frames") == "neural":
        raise InputError(
            f"a pretrained model cannot take {_NEURAL_FRAMES}; leave out --frames neural, or --ubm and --extractor"
        )
    extractor_path = paths.get("extractor")
    if extractor_path and not h5py.is_hdf5(extractor_path):
        kaldi_models.read_kaldi_subspace_shape(extractor_path)  # first, to report a wrong file type
        paths["ubm"] = paths.get("ubm") or _find_sibling_ubm(extractor_path)
    ubm_path = paths.get("ubm") or paths["extractor"]
    ubm = read_ubm(ubm_path)
    ubm_settings = {"num_gauss": len(ubm.weights), "ubm_acoustic_scale": ubm.acoustic_scale, "posterior_beam": ubm.beam}
    settings_by_path = {ubm_path: ubm_settings}
    if extractor_path:
        settings_by_path.setdefault(extractor_path, {}).update(_read_subspace_settings(extractor_path, ubm_path, ubm))

    options = {**run_options, **paths}
    for path, settings in settings_by_path.items():
        for name, value in (_read_front_end_settings(path) | settings).items():
            if explicit_options.get(name) is None:
                options[name] = value
            elif explicit_options[name] != value and name not in _OVERRIDABLE:
                flag, given = "--" + name.replace("_", "-"), format_value(explicit_options[name])
                raise InputError(
                    f"{path} was trained with {flag} {format_value(value)}, but this run is given {given}; "
                    "leave that setting out, or leave out --ubm and --extractor to train new models"
                )
    if not run_options.get("input_features"):
        features = build_options(FeatureOptions, options)
        _check_dimensions(ubm, features.mfcc.num_ceps * (1 + features.sdc.num_blocks), ubm_path)
    return options


def check_ubm_matches_features(ubm: Gmm, features: Archive, path: Path) -> None:
    """Raise an InputError, or warn, if a sample of `features` is unlike those that `ubm` (from `path`) was trained on.

    Few files record their front end, but a UBM has the overall means and variances of its training features.
    """
    keys = list(features)[:: max(1, len(features) // _SAMPLED_UTTERANCES)]
    sums = np.zeros((3, ubm.means.shape[1]))
    for frames in filter(len, map(features.__getitem__, keys)):
        _check_dimensions(ubm, frames.shape[-1], path)
        sums += [np.sum(frames.astype(np.float64) ** power, axis=0) for power in range(3)]
    if not sums[0].all():
        return
    means, ubm_means = sums[1] / sums[0], ubm.weights @ ubm.means
    variances = np.maximum(sums[2] / sums[0] - means**2, 1e-10)
    ubm_variances = ubm.weights @ (ubm.variances + (ubm.means - ubm_means) ** 2)
    squares = (means - ubm_means) ** 2
    divergences = ((variances + squares) / ubm_variances + (ubm_variances + squares) / variances) / 2 - 1
    worst = divergences.argmax()
    message = (
        f"trained on other features: in dimension {worst} it expects a mean of {ubm_means[worst]:.2f} and a standard "
        f"deviation of {ubm_variances[worst] ** 0.5:.2f}, but these have {means[worst]:.2f} and "
        f"{variances[worst] ** 0.5:.2f}; give its training features' settings, such as --mfcc-config (Kaldi's lre07 "
        "recipe also has --norm-vars false --norm-voiced false --delta-window 1, and pylbv 0.1.0 has that last one)"
    )
    if divergences.mean() > _MAX_DIVERGENCE:
        raise InputError(f"{path} was {message}")
    if divergences.mean() > _WARNING_DIVERGENCE and not _read_front_end_settings(path):
        log.warning("%s may have been %s", path, message)


def _check_dimensions(ubm: Gmm, dimensions: int, path: Path) -> None:
    """Raise an InputError unless `ubm`, which was read from `path`, takes frames of `dimensions` values."""
    if dimensions != ubm.means.shape[1]:
        raise InputError(
            f"{path} takes frames of {ubm.means.shape[1]} dimensions, but this run's have {dimensions}; give the "
            "--mfcc-config and --num-blocks that made its features, or such features with --input-features final"
        )


def _read_subspace_settings(path: Path, ubm_path: Path, ubm: Gmm) -> dict[str, Any]:
    """Return the rank and posterior scale of the extractor at `path`, checking that it was trained with `ubm`."""
    if h5py.is_hdf5(path):
        extractor = read_extractor(path, None)
        tv = extractor.to_diagonal() if isinstance(extractor, KaldiExtractor) else extractor
        extractor_means, rank, scale = tv.gmms.ubm.means, tv.subspaces[0].rank, tv.posterior_scale
        matches_ubm = extractor_means.shape == ubm.means.shape and np.allclose(extractor_means, ubm.means, atol=1e-4)
    else:
        gaussian_count, dimensions, rank = kaldi_models.read_kaldi_subspace_shape(path)
        matches_ubm, scale = (gaussian_count, dimensions) == ubm.means.shape and not h5py.is_hdf5(ubm_path), 1.0
    if not matches_ubm:
        remedy = "it holds its own, so leave out --ubm" if h5py.is_hdf5(path) else "give --ubm its own final.ubm"
        raise InputError(f"{path} was not trained with the UBM {ubm_path}; {remedy}")
    return {"ivector_dim": rank, "posterior_scale": scale}


def _read_front_end_settings(path: Path) -> dict[str, Any]:
    """Return the feature settings of the model at `path`, or of the experiment that contains it; {} if unknown."""
    if not h5py.is_hdf5(path):
        return {}
    stored = load_model(path, object)
    if isinstance(stored, Model):
        return _flatten_feature_options(stored.cepstral.options, stored.vad)
    for directory in path.resolve().parents[:2]:
        settings_path = directory.parent / "settings.conf"
        if directory.name == "models" and settings_path.is_file():
            settings = read_config(settings_path, iterate_parameters(Recipe))
            if settings.get("frames") == "neural":
                raise InputError(f"{path} {_NEURAL_MODEL_MESSAGE}")
            if settings.get("input_features"):
                return {}
            return _flatten_feature_options(build_options(FeatureOptions, settings), settings.get("vad"))
    return {}


def _flatten_feature_options(features: FeatureOptions, vad: str | None) -> dict[str, Any]:
    """Return `features` and `vad` as values by option name. pylbv 0.1.0 stores no `vad`, and used the energy VAD."""
    return {"vad": vad or "energy"} | {parameter.name: value for parameter, value in iterate_values(features)}


def _load_components(path: Path) -> list[Any]:
    """Return the object that is stored at `path` or, for a whole model, its extractors of cepstral features."""
    stored = load_model(path, object)
    if not isinstance(stored, Model):
        return [stored]
    if "tv" in stored.systems and stored.systems["tv"].front_end != CEPSTRAL:
        raise InputError(f"{path} {_NEURAL_MODEL_MESSAGE}")
    return [system.extractor for system in stored.systems.values() if system.front_end == CEPSTRAL]


def _is_tv_extractor(component: object) -> bool:
    """Return whether `component` is an extractor whose only GMM is the UBM."""
    if not isinstance(component, IvectorExtractor):
        return False
    return len(component.gmms.branches) == 1 and np.array_equal(component.gmms.means[0], component.gmms.ubm.means)


def _find_sibling_ubm(extractor_path: Path) -> Path:
    """Return the path of the final.ubm in the directory of `extractor_path`, which must exist."""
    ubm_path = extractor_path.with_name("final.ubm")
    if not ubm_path.is_file():
        raise InputError(f"{extractor_path} needs the UBM that it was trained with; give that final.ubm to --ubm")
    return ubm_path
