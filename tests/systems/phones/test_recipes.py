import json
import re
import shutil
from pathlib import Path

import numpy as np

import pylbv
from pylbv.base.model_file import load_model
from pylbv.base.tables import read_table
from pylbv.kaldi.archives import Archive, ArchiveWriter
from pylbv.recogniser.model.structure import Model

DIALECTS = ("EGY", "GLF", "LAV", "MSA", "NOR")


def read_accuracies(exp):
    results = json.loads((exp / "results" / "test.json").read_text())
    return {system: conditions["all"]["accuracy"] for system, conditions in results.items()}


def write_mgb3_clone(clone):
    """Write an MGB-3 corpus in which each dialect favours one phone, and one dimension of the i-vectors."""
    generator = np.random.default_rng(0)
    for name in ("train", "test"):
        directory = clone / "data" / f"{name}.IS2016"
        directory.mkdir(parents=True)
        for one_hot, dialect in zip(np.eye(5), DIALECTS, strict=True):
            ids = [f"_{n // 2}_{n}" if name == "train" else f"r{one_hot.argmax()}{n}__0.5_3.5" for n in range(12)]
            phones = [generator.choice(list("aAb$E"), 30 * (n > 0), p=(1 + 2 * one_hot) / 7) for n in range(12)]
            for suffix, rows in {"phones": phones, "ivec": generator.normal(3 * one_hot, 1, (12, 5))}.items():
                lines = (" ".join([key, *map(str, row)]) for key, row in zip(ids, rows, strict=True))
                (directory / f"{dialect}.{suffix}").write_text("\n".join(lines))


def test_lre09_uses_only_installed_decoders(run_program, tiny_corpus, decoder, tmp_path):
    flags = *tiny_corpus.flags, "--phnrec-dir", decoder.phnrec_dir, "--exp", tmp_path / "exp", "--stop-stage=0"
    assert "Leaving out phone_hu phone_ru" in run_program("egs/lre09/run.sh", *flags).stderr
    assert "--systems=tv dot phone_cz\n" in (tmp_path / "exp" / "settings.conf").read_text()


def test_lre09_lets_config_file_override_defaults(run_program, tiny_corpus, tmp_path):
    (tmp_path / "my.conf").write_text("--systems=dot\n--target-map=\n")
    flags = *tiny_corpus.flags, "--config", tmp_path / "my.conf", "--exp", tmp_path / "exp", "--stop-stage=0"
    assert "Leaving out" not in run_program("egs/lre09/run.sh", *flags).stderr
    assert {"--systems=dot", "--target-map="} <= set((tmp_path / "exp" / "settings.conf").read_text().split("\n"))


def test_lre09_trains_phone_system_whose_decoder_can_be_relocated(run_program, tiny_corpus, decoder, tmp_path):
    exp, directory = tmp_path / "exp", decoder.phnrec_dir
    run_program("egs/lre09/run.sh", *tiny_corpus.flags, "--systems=phone_cz", "--phnrec-dir", directory, "--exp", exp)
    assert read_accuracies(exp)["phone_cz"] > 0.5  # even random nets tell tones apart

    moved = shutil.move(decoder.phnrec_dir, tmp_path / "moved")
    utterance, audio = next(iter(read_table(tiny_corpus.test / "wav.scp").items()))
    actual = pylbv.load(exp / "model.h5", phnrec_dir=moved).identify(audio)
    expected = Archive(f"scp:{exp}/scores/fused/test/scores.scp")[utterance]
    np.testing.assert_allclose(list(actual.log_likelihoods.values()), expected, atol=0.01)


def test_lre09_paper_conf_runs_published_system(run_program, tiny_corpus, decoder, tmp_path):
    exp, config = tmp_path / "exp", Path(pylbv.__file__).parent.parent / "egs/lre09/conf/paper.conf"
    flags = "--config", config, "--systems=tv dot phone_cz", "--phnrec-dir", decoder.phnrec_dir, "--exp", exp
    assert "overconfident" in run_program("egs/lre09/run.sh", *tiny_corpus.flags, *flags).stderr
    assert read_accuracies(exp)["fused"] > 0.6
    assert len(read_table(exp / "backends/utt2target")) == 29  # of 32
    paper_section = (exp / "report.html").read_text().partition('<details open class="paper">')[2]
    assert re.findall(r"<h3>(Table|Figure) (\d)", paper_section) == [("Table", "1"), *(("Figure", n) for n in "12345")]

    model = load_model(exp / "model.h5", Model)
    assert all(system.classifier.is_plain and system.backend.options.plain_backend for system in model.systems.values())
    assert model.fusion.joint_calibration.durations is None
    utterance, audio = next(iter(read_table(tiny_corpus.test / "wav.scp").items()))
    expected = Archive(f"scp:{exp}/scores/fused/test/scores.scp")[utterance]
    identified = pylbv.load(exp / "model.h5").identify(audio)
    np.testing.assert_allclose(list(identified.log_likelihoods.values()), expected, atol=0.01, rtol=0.01)


def test_phone_system_reads_audio_when_features_are_given(run_program, own_corpus, decoder, tmp_path):
    train = own_corpus.train
    with ArchiveWriter(f"ark,scp:{train}/feats.ark,{train}/feats.scp") as writer:
        for key in list(read_table(train / "wav.scp"))[::4]:
            writer.write(key, np.random.default_rng(0).normal(20, 5, (150, 7)).astype("f"))
    flags = ["--train", train, "--input-features=raw", "--systems=tv phone_cz", "--phnrec-dir", decoder.phnrec_dir]
    flags += ["--stop-stage=1", "--exp", tmp_path / "exp"]
    run_program("egs/lre11/run.sh", *flags)
    for directory in ("features", "features/phone_cz"):
        assert list(read_table(tmp_path / "exp" / directory / "train_all/feats.scp")) == list(
            read_table(train / "feats.scp")
        )
    (train / "wav.scp").unlink()
    assert "need audio" in run_program("egs/lre11/run.sh", *flags, fails=True).stderr


def test_lre09_rejects_directory_without_decoders(run_program, tmp_path):
    result = run_program("egs/lre09/run.sh", "--phnrec-dir", tmp_path, "--exp", tmp_path / "exp", fails=True)
    assert "there is no" in result.stderr


def test_mgb3_fuses_phones_and_ivectors(run_program, tmp_path):
    write_mgb3_clone(tmp_path / "my clone")
    result = run_program("egs/mgb3/run.sh", "my clone", "--exp=my exp", cwd=tmp_path)
    actual = read_accuracies(tmp_path / "my exp")
    assert min(actual["phones"], actual["ivectors"]) > 0.6
    assert actual["fused"] > 0.8
    assert "GMB" in result.stdout


def test_prepare_mgb3_requires_phones_but_not_ivectors(run_program, tmp_path):
    write_mgb3_clone(tmp_path)
    (tmp_path / "data" / "train.IS2016" / "LAV.ivec").unlink()
    assert "left out" in run_program("local/prepare_mgb3.py", tmp_path, tmp_path / "out").stderr
    assert not (tmp_path / "out" / "train" / "ivectors").exists()
    assert len(read_table(tmp_path / "out" / "train" / "utt2lang")) == 60  # though the dialects share their ids
    assert len(set(read_table(tmp_path / "out" / "train" / "utt2spk").values())) == 6
    assert "whole clone" in run_program("local/prepare_mgb3.py", tmp_path / "out", tmp_path / "x", fails=True).stderr
