"""Frame posteriors of English phones, from the context-independent states of pocketsphinx's own acoustic model.

pocketsphinx computes the cepstra. Its model is scored here, in its integer arithmetic, because BLAS is many times as
fast. T frames have F = 3 streams of 13 numbers. In each stream, each of P = 42 phones has G = 128 Gaussians, of which
its three states mix the best four.
"""

from functools import cache
from hashlib import blake2b
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pylbv.base.compiling import compile_with_numba

SAMPLE_RATE = 16000
_SPEECH_PHONES = "AA AE AH AO AW AY B CH D DH EH ER EY F G HH IH IY JH K L M N NG OW OY P R S SH T TH UH UW V W Y Z ZH"
PHONES = tuple(sorted(["+NSN+", "+SPN+", "SIL", *_SPEECH_PHONES.split()]))  # in the model's order
_STATES, _STREAMS, _GAUSSIANS, _CEPSTRA = 3, 3, 128, 13
_SENONE_COUNT = 5126  # the context-dependent states follow the context-independent ones
_NATS_PER_DENSITY_UNIT = np.log(1.0001).item()  # of a Gaussian's log density
_NATS_PER_COST_UNIT = 1024 * _NATS_PER_DENSITY_UNIT  # of a state's cost
_MAX_COST = 96  # of a Gaussian, against the best of its stream
_VARIANCE_FLOOR = 1e-4
_SKIPPED_FRAMES = 3  # frames, before its search reaches any phone but silence
_BLOCK_FRAMES = 32  # keeps their densities in the cache


def compute_checksum() -> str:
    """Return a hash of the files of pocketsphinx's English acoustic model."""
    model = b"".join(map(_read_model_file, ("mdef", "means", "variances", "sendump")))
    return blake2b(model, digest_size=8).hexdigest()


def compute_posteriors(samples: np.ndarray) -> np.ndarray:
    """Return the (T, 42, 3) state posteriors of 16 kHz `samples`, under equal priors."""
    costs = compute_state_costs(samples)
    likelihoods = np.exp(-_NATS_PER_COST_UNIT * (costs - costs.min(axis=(1, 2), keepdims=True)))
    return likelihoods / likelihoods.sum(axis=(1, 2), keepdims=True)


def compute_state_costs(samples: np.ndarray) -> np.ndarray:
    """Return the (T, 42, 3) negative log-likelihoods of `samples` in cost units, up to a constant per frame."""
    projections, weight_costs, log_sums = _load_acoustic_model()
    streams = _compute_feature_streams(_compute_cepstra(samples))[:, _SKIPPED_FRAMES:]
    moments = np.concatenate([streams**2, streams, np.ones_like(streams[..., :1])], axis=2)
    costs = np.zeros((streams.shape[1], len(PHONES), _STATES), np.float32)
    for stream in range(_STREAMS):
        for start in range(0, len(costs), _BLOCK_FRAMES):
            block = slice(start, start + _BLOCK_FRAMES)
            densities = (moments[stream, block] @ projections[stream]).reshape(-1, _GAUSSIANS, len(PHONES))
            _add_stream_costs(densities, weight_costs[stream], log_sums, costs[block])
    return costs


@compile_with_numba()
def _add_stream_costs(densities: np.ndarray, weight_costs: np.ndarray, log_sums: np.ndarray, costs: np.ndarray) -> None:
    """Add one stream's mixture costs to the (T, P, 3) `costs`, from its (T, G, P) log `densities`.

    `weight_costs` (G, P, 3) holds the negative log mixture weights, and `log_sums` is the log-add table.
    """
    frame_count, gaussian_count, phone_count = densities.shape
    best = np.empty((4, phone_count), np.int32)  # a density above the 7 bits of its Gaussian's index
    for frame in range(frame_count):
        best[:] = -(2**31)
        for gaussian in range(gaussian_count):
            for phone in range(phone_count):  # with no branch, this runs on many phones at once
                density = np.int32(max(densities[frame, gaussian, phone], np.float32(-(2**24))))
                candidate = np.int32(density << 7 | gaussian)
                for rank in range(4):
                    best[rank, phone], candidate = max(best[rank, phone], candidate), min(best[rank, phone], candidate)
        top = best[0].max() >> 17
        for phone in range(phone_count):
            for state in range(_STATES):
                total = 0
                for rank in range(4):
                    entry = best[rank, phone]
                    cost = min(top - (entry >> 17), _MAX_COST) + weight_costs[entry & 127, phone, state]
                    total = min(total, cost) - log_sums[abs(total - cost)] if rank else cost
                costs[frame, phone, state] += total


def _compute_cepstra(samples: np.ndarray) -> np.ndarray:
    """Return pocketsphinx's (T, 13) cepstra of `samples`, from a new decoder because its noise estimate adapts."""
    from pocketsphinx import Decoder

    with TemporaryDirectory() as directory:  # pocketsphinx exposes the cepstra only in a log file
        decoder = Decoder(lm=None, dict=None, allphone_ci=True, mfclogdir=directory, loglevel="FATAL")
        decoder.add_allphone_file("phones")
        decoder.activate_search("phones")
        decoder.start_utt()
        pcm = np.clip(samples.round(), -32768, 32767).astype(np.int16)
        decoder.process_raw(pcm.tobytes(), no_search=True, full_utt=True)
        del decoder  # closes the log
        (log_path,) = Path(directory).iterdir()
        return np.fromfile(log_path, ">f4", offset=4).astype(np.float32).reshape(-1, _CEPSTRA)


def _compute_feature_streams(cepstra: np.ndarray) -> np.ndarray:
    """Return (F, T, 13): `cepstra` minus their mean outside digital silence, their deltas and their double deltas."""
    has_energy = cepstra[:, 0] >= 0
    centred = cepstra - cepstra[has_energy if has_energy.any() else ~has_energy].mean(axis=0)
    padded = np.pad(centred, ((3, 3), (0, 0)), "edge")
    deltas = padded[4:] - padded[:-4]
    return np.array([centred, deltas[1:-1], deltas[2:] - deltas[:-2]])


@cache
def _load_acoustic_model() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the acoustic model as three arrays.

    They are the (F, 27, G P) projections from [x^2, x, 1] to log densities, the (F, G, P, 3) costs of the mixture
    weights, and the log-add table log(1 + e^-d).
    """
    shape = len(PHONES), _STREAMS, _GAUSSIANS, _CEPSTRA
    means, variances = (  # each file ends with its numbers and a checksum
        np.frombuffer(_read_model_file(name), "<f4")[-1 - np.prod(shape) : -1].reshape(shape).astype(float)
        for name in ("means", "variances")
    )
    variances = np.maximum(variances, _VARIANCE_FLOOR)
    precisions = np.trunc(0.5 / variances / _NATS_PER_DENSITY_UNIT)
    log_normalisers = np.trunc(-0.5 * np.log(2 * np.pi * variances) / _NATS_PER_DENSITY_UNIT)
    constants = log_normalisers - precisions * means**2
    projections = np.concatenate([-precisions, 2 * precisions * means, constants.sum(axis=3, keepdims=True)], axis=3)

    dump = np.frombuffer(_read_model_file("sendump"), np.uint8)[-_STREAMS * _GAUSSIANS * _SENONE_COUNT :]
    weights = dump.reshape(_STREAMS, _GAUSSIANS, -1)[..., : len(PHONES) * _STATES]
    return (
        projections.transpose(1, 3, 2, 0).reshape(_STREAMS, 2 * _CEPSTRA + 1, -1).astype(np.float32),
        weights.reshape(_STREAMS, _GAUSSIANS, -1, _STATES).astype(np.int32),
        np.round(np.log1p(np.exp(-_NATS_PER_COST_UNIT * np.arange(512))) / _NATS_PER_COST_UNIT).astype(np.int32),
    )


def _read_model_file(name: str) -> bytes:
    from pocketsphinx import get_model_path

    return Path(get_model_path("en-us/en-us"), name).read_bytes()
