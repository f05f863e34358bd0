import numpy as np
import pytest

from pylbv.audio.augmentation import augment_samples
from pylbv.data.experiment.augmentation import PERTURBATIONS

RATE = 16000
ALL = [alteration for alterations in PERTURBATIONS.values() for alteration in alterations]


def make_tone(frequency, seconds=1):
    return (8000 * np.sin(2 * np.pi * frequency * np.arange(seconds * RATE) / RATE)).astype(np.float32)


@pytest.mark.parametrize(("alteration", "speed"), [("slow", 0.9), ("fast", 1.1)])
def test_augment_samples_changes_pitch_and_length_with_speed(alteration, speed):
    copy = augment_samples(make_tone(1000), RATE, alteration, 0)
    assert len(copy) == pytest.approx(RATE / speed, abs=1)
    assert np.abs(np.fft.rfft(copy)).argmax() * RATE / len(copy) == pytest.approx(1000 * speed, abs=2)


@pytest.mark.parametrize("seed", range(5))
def test_augment_samples_adds_noise_at_5_to_20_db_snr(seed):
    clean = make_tone(440)
    assert 4.9 < 20 * np.log10(clean.std() / (augment_samples(clean, RATE, "noise", seed) - clean).std()) < 20.1


def test_augment_samples_limits_the_telephone_band():
    assert (
        augment_samples(make_tone(6000), RATE, "telephone", 0).std()
        < 0.02 * augment_samples(make_tone(1000), RATE, "telephone", 0).std()
    )


def test_augment_samples_adds_a_weak_reverberation_tail():
    click = np.eye(1, RATE, dtype=np.float32)[0]
    assert 0.09 < np.linalg.norm(augment_samples(click, RATE, "reverb", 0)[1:]) < 0.51


def test_augment_samples_crops_a_contiguous_range():
    crop = augment_samples(np.arange(20 * RATE, dtype=np.float32), RATE, "crop", 0)
    assert 2 * RATE <= len(crop) <= 5 * RATE
    assert set(np.diff(crop)) == {1}


@pytest.mark.parametrize("alteration", ALL)
@pytest.mark.parametrize("samples", [[], [0, 0], [5], [5, -5, 5]])
def test_augment_samples_keeps_very_short_audio_finite(alteration, samples):
    assert np.isfinite(augment_samples(np.float32(samples), RATE, alteration, 0)).all()
