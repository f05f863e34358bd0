"""Whisper's own language ID, as transformers runs it in `detect_language`, and another channel to test on."""

import time
from pathlib import Path

import numpy as np
import soundfile
import torch
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

from pylbv.data.readers.scores import ScoreTable
from pylbv.data.readers.utterances import list_directory_utterances, read_utterances
from pylbv.data.tools.bundle import UtteranceEntry, write_data_dir

VOICES = {
    "eng": "en_US_f_Allison",
    "fra": "fr_CA_f_June",
    "ita": "it_IT_m_Carlo",
    "rus": "ru_RU_f_IvrvoiceRU",
    "spa": "es_MX_f_Allison",
}
PROMPTS_PER_VOICE = 30
MIN_PROMPT_SECONDS = 2  # shorter ones are single words, letters and tones


def iterate_clips(directory, rate):
    return (
        (key, np.concatenate(list(blocks)) / 32768)
        for key, blocks in read_utterances(list_directory_utterances(directory), rate)
    )


def compute_whisper_logits(name, precision, directory):
    """Return each utterance's logits, by Whisper's language codes, and the CPU seconds from audio files to them."""
    torch.set_num_threads(1)
    dtype = getattr(torch, precision)
    model = WhisperForConditionalGeneration.from_pretrained(name, use_safetensors=True).to(dtype).eval()
    extractor = WhisperFeatureExtractor.from_pretrained(name)
    tokens = model.generation_config.lang_to_id
    first = torch.tensor([[model.generation_config.decoder_start_token_id]])

    @torch.inference_mode()
    def compute_logits(samples):
        features = extractor(samples, sampling_rate=16000, return_tensors="pt").input_features.to(dtype)
        all_logits = model(features, decoder_input_ids=first, use_cache=False).logits
        return all_logits[0, -1, list(tokens.values())].float().numpy()

    compute_logits(np.zeros(16000))  # the first call also reads the weights from disk
    start = time.process_time()
    rows = {key: compute_logits(samples) for key, samples in iterate_clips(directory, 16000)}
    table = ScoreTable(list(rows), [token[2:-2] for token in tokens], np.array(list(rows.values())))
    return table, time.process_time() - start


def write_prompts(sounds: Path, output_directory):
    """Write a data directory of a seeded sample of the Asterisk telephone prompts in `sounds`."""
    generator, files, entries = np.random.default_rng(0), {}, []
    for language, voice in VOICES.items():
        spoken = [
            file
            for file in sorted((sounds / voice).glob("*.wav"))
            if soundfile.info(file).duration >= MIN_PROMPT_SECONDS and file.stem != "tt-monkeys"
        ]
        for index in generator.permutation(len(spoken))[:PROMPTS_PER_VOICE]:
            key = f"{language}-{spoken[index].stem}"
            files[key] = spoken[index]
            entries.append(UtteranceEntry(name=key, speaker=key, language=language))
    write_data_dir(output_directory, files, entries)
