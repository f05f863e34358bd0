"""The ONNX Whisper, and the way that wav2vec2 is called, against transformers."""

import json
import shlex

import numpy as np
import pytest

from pylbv.base.installation import ROOT
from pylbv.errors import InputError
from pylbv.systems.neural.encoder import open_encoder
from pylbv.systems.neural.networks.whisper_graph import GraphBuilder
from pylbv.systems.neural.options import NeuralOptions
from pylbv.systems.neural.windows import split_into_windows
from pylbv.systems.onnx import graph


def standardise_states(states):
    states = states.detach().numpy()
    return (states - states.mean(axis=-1, keepdims=True)) / np.sqrt(states.var(axis=-1, keepdims=True) + 1e-5)


def run_reference_whisper(torch, transformers, directory, samples, subsampling=None):
    """Run transformers' Whisper, which takes only 30 s, with its positions cut to the length of `samples`."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(directory).eval()
    frames = model.config.max_source_positions = len(samples) // 320
    positions = model.model.encoder.embed_positions
    model.model.encoder.embed_positions = torch.nn.Embedding.from_pretrained(positions.weight[:frames])
    if subsampling:
        model.model.encoder.layers[subsampling - 1].register_forward_hook(lambda layer, inputs, states: states[:, ::2])
    spectra = transformers.WhisperFeatureExtractor()(samples, sampling_rate=16000, padding=False, return_tensors="pt")
    first = torch.tensor([[model.config.decoder_start_token_id]])
    with torch.no_grad():
        return model(spectra.input_features, decoder_input_ids=first, output_hidden_states=True)


def test_whisper_matches_transformers(torch, transformers, whisper_directory, sound):
    batch = [*split_into_windows(sound(1.3)), *split_into_windows(sound(0.5, seed=1))]
    network = open_encoder(NeuralOptions(str(whisper_directory), encoder_precision="float32")).network
    results = zip(batch, network.compute_pooled_blocks(batch), network.compute_frame_states(batch), strict=True)
    for window, blocks, frames in results:
        reference = run_reference_whisper(torch, transformers, whisper_directory, window.samples)
        np.testing.assert_allclose(blocks["logits"], reference.logits[0, 0, 11:16], atol=1e-4)
        for layer in (1, 2):
            expected = standardise_states(reference.encoder_hidden_states[layer][0])
            np.testing.assert_allclose(blocks[f"layer{layer}/states"], expected.mean(axis=0), atol=1e-4)
        np.testing.assert_allclose(frames, expected, atol=1e-4)


@pytest.mark.parametrize("seconds", [6.02, 7])
def test_whisper_subsampling_matches_transformers_with_strided_layer(
    torch, transformers, whisper_directory, load_whisper, sound, seconds
):
    (window,) = split_into_windows(sound(seconds))
    window.speech[:9] = False
    blocks = load_whisper("float32").compute_pooled_blocks([window])[0]
    reference = run_reference_whisper(torch, transformers, whisper_directory, window.samples, subsampling=2)
    np.testing.assert_allclose(blocks["logits"], reference.logits[0, 0, 11:13], atol=1e-4)
    for layer, speech in ((1, window.speech), (2, window.speech[::2])):
        expected = standardise_states(reference.encoder_hidden_states[layer][0])[speech].mean(axis=0)
        np.testing.assert_allclose(blocks[f"layer{layer}/states"], expected, atol=1e-4)


def test_open_encoder_subsamples_only_long_windows_of_first_encoder(whisper_directory, sound):
    options = NeuralOptions(shlex.join([str(whisper_directory)] * 2))
    first, second = open_encoder(options), open_encoder(options, 1)
    for seconds in (6, 7):
        one, other = (
            each.network.compute_pooled_blocks(split_into_windows(sound(seconds)))[0]["logits"]
            for each in (first, second)
        )
        assert np.allclose(one, other, atol=1e-6) == (seconds == 6)
    assert open_encoder(NeuralOptions(str(whisper_directory), encoder_precision="float32")).subsampling_layer is None


@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_read_tensor_converts_half_precision(torch, transformers, whisper_directory, tmp_path, kind):
    model = transformers.WhisperModel.from_pretrained(whisper_directory, dtype=getattr(torch, kind))
    model.save_pretrained(tmp_path, max_shard_size="50KB")
    builder = GraphBuilder(open_encoder(NeuralOptions(str(whisper_directory))), {"d_model": 16}, tmp_path, gpu=False)
    for name, values in model.state_dict().items():
        np.testing.assert_array_equal(builder._read_tensor(name), values.float().numpy())
        np.testing.assert_array_equal(builder._read_tensor(name, [1, 0]).ravel(), values[[1, 0]].float().ravel())


def test_add_linear_gives_same_sums_without_vnni(load_whisper, sound, monkeypatch):
    (window,), logits = split_into_windows(sound(1)), []
    for overflows in (graph.has_signed_product_overflow(), True):
        monkeypatch.setattr(graph, "has_signed_product_overflow", lambda answer=overflows: answer)
        logits.append(load_whisper("int8").compute_pooled_blocks([window])[0]["logits"])
    np.testing.assert_allclose(*logits, atol=1e-5)


def test_whisper_tiny_matches_transformers_in_both_precisions(torch, transformers):
    from pylbv.data.readers.directory import from_files
    from pylbv.data.readers.utterances import list_directory_utterances, read_utterances

    try:
        encoder = open_encoder(NeuralOptions("openai/whisper-tiny", encoder_precision="float32"))
    except InputError as error:
        pytest.skip(f"needs a download: {error}")
    clip = from_files([ROOT / "egs/lre11/demo/audio/train-english_american-0001.opus"])
    (samples,) = (np.concatenate(list(blocks)) for _, blocks in read_utterances(list_directory_utterances(clip), 16000))
    batch = split_into_windows(samples[: 4 * 16000])
    reference = run_reference_whisper(torch, transformers, encoder.ensure_weights(), batch[0].samples)
    expected = reference.logits[0, 0, list(encoder.tokens)].numpy()
    assert len(expected) == 99
    np.testing.assert_allclose(encoder.network.compute_pooled_blocks([batch[0]])[0]["logits"], expected, atol=2e-3)
    quantised = open_encoder(NeuralOptions("openai/whisper-tiny"))
    assert (
        0 < np.std(quantised.network.compute_pooled_blocks([batch[0]])[0]["logits"] - expected) < 0.12 * expected.std()
    )


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("wav2vec2", {}),
        ("wav2vec2", {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}),
        ("wav2vec2-conformer", {}),
        ("hubert", {}),
        ("wavlm", {}),
        ("data2vec-audio", {}),
        ("unispeech-sat", {}),
    ],
)
def test_wav2vec2_matches_transformers(torch, transformers, tmp_path, sound, monkeypatch, family, settings):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # a GPU would run it in bfloat16
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 6, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.AutoConfig.for_model(
        family, conv_dim=[8] * 7, initializer_range=0.2, vocab_size=8, **sizes, **settings
    )
    model = transformers.AutoModelForCTC.from_config(config).eval()
    model.save_pretrained(tmp_path)
    if settings:
        (tmp_path / "processor_config.json").write_text(json.dumps({"feature_extractor": {"do_normalize": True}}))
    else:
        (tmp_path / "preprocessor_config.json").write_text(json.dumps({"do_normalize": True}))
    samples = sound(0.6)
    inputs = torch.tensor(np.pad((samples - samples.mean()) / samples.std(), 40))
    expected = standardise_states(model(inputs[None], output_hidden_states=True).hidden_states[3][0])

    def get_global_settings():
        return torch.get_num_threads(), torch.backends.mkldnn.enabled, transformers.logging.get_verbosity()

    before = get_global_settings()
    blocks = open_encoder(NeuralOptions(str(tmp_path))).network.compute_pooled_blocks(split_into_windows(samples))[0]
    assert get_global_settings() == before
    assert [name for name in blocks if "states" in name] == ["layer2/states", "layer3/states", "layer4/states"]
    np.testing.assert_allclose(blocks["layer3/states"], expected.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(blocks["layer3/activity"], (expected**2).mean(axis=0), atol=1e-4)
