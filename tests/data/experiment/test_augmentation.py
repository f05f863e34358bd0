from pylbv.base.tables import read_table


def test_prepare_data_augments_only_training_data_and_keeps_labels(tiny_corpus, call, tmp_path):
    data = [flag for flag in tiny_corpus.flags if flag.startswith(("--train", "--dev", "--test"))]
    call("steps/prepare_data.py", *data, tmp_path)
    call(
        "steps/compute_features.py",
        *(
            "--augment=speed noise",
            "--utterances",
            tmp_path / "train_all/to_augment",
            "--utt2num-frames",
            tmp_path / "frames",
        ),
        *(tmp_path / "train/audio", "ark:/dev/null"),
    )

    utt2lang, utt2spk = (read_table(tiny_corpus.train / name) for name in ("utt2lang", "utt2spk"))
    sources = {f"{key}#{perturbation}": key for key in utt2lang for perturbation in ("slow", "fast", "noise")}
    frames = read_table(tmp_path / "frames")
    assert frames.keys() == sources.keys()
    assert all(int(frames[f"{key}#slow"]) > int(frames[f"{key}#fast"]) for key in utt2lang)
    for name, table in ("utt2class", utt2lang), ("utt2spk", utt2spk):
        expected = table | {copy: table[key] for copy, key in sources.items()}
        assert read_table(tmp_path / "train_all" / name).items() >= expected.items()
    assert read_table(tmp_path / "backend_train/utt2target") == read_table(tiny_corpus.dev / "utt2lang")


def test_prepare_data_skips_augmentation_above_hour_limit(tiny_corpus, call, tmp_path):
    call("steps/prepare_data.py", "--train", tiny_corpus.train, "--augment-below-hours=0.001", tmp_path)
    assert (tmp_path / "train_all/to_augment").read_text() == ""
    assert read_table(tmp_path / "train_all/utt2class") == read_table(tiny_corpus.train / "utt2lang")
