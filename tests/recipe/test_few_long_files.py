import numpy as np
import soundfile

from pylbv.data.readers.scores import read_scores
from pylbv.metrics.identification import compute_accuracy, compute_log_posteriors


def test_run_holds_out_scores_if_dev_repeats_one_long_file_per_language(tiny_corpus, run_program, tmp_path):
    generator, audio_directory, exp = np.random.default_rng(0), tmp_path / "speech", tmp_path / "exp"
    for language in ("aa", "ab", "ba", "bb"):
        (audio_directory / language).mkdir(parents=True)
        soundfile.write(audio_directory / language / "all.wav", tiny_corpus.babble(language, 40, generator), 8000)
    flags = ["--train", audio_directory, "--dev", audio_directory, "--systems=tv", "--stop-stage=8", "--exp", exp]
    result = run_program("egs/lre11/run.sh", *tiny_corpus.flags, *flags)

    assert "only one or two speakers of aa, ab, ba, bb" in result.stdout + result.stderr
    held_out = read_scores(str(exp / "classifiers/tv/backend_train"))
    dev_utterances = [key for key in held_out.utterances if key.startswith("dev1-")]
    fitted = read_scores(str(exp / "classifiers/tv/dev_all")).select(dev_utterances)
    assert len(dev_utterances) == 28 and not np.allclose(
        held_out.select(dev_utterances).values, fitted.values, atol=0.01
    )
    scores = read_scores(str(exp / "scores/fused/test/scores.tsv")).values
    assert compute_accuracy(scores, np.arange(4).repeat(10)) > 0.7
    assert np.exp(compute_log_posteriors(scores)).max() < 0.4
