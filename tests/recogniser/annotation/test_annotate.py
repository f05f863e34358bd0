import csv
import gzip
import json
import os
import random
import shutil
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

import pylbv
from pylbv.cli.main import main
from pylbv.errors import InputError
from pylbv.recogniser.annotation import journal, scoring
from pylbv.recogniser.annotation.corpus import Corpus
from pylbv.recogniser.annotation.labels import Annotation, build_annotation
from pylbv.recogniser.annotation.progress import Progress
from pylbv.recogniser.api import Recogniser
from pylbv.recogniser.identification.decisions import Identification
from pylbv.systems.neural.cascade import Cascade

TINY_MODEL_DIRECTORY = Path(__file__).parents[1] / "tiny_model"
MODEL, CORPORA = TINY_MODEL_DIRECTORY / "model.h5", Path(__file__).parents[2] / "data" / "readers" / "corpora"
MANIFEST = """note,path,language
=1+1,ab.flac,Abkhazian
"two
lines",aa.flac,aa-ET
-1e-05,bb.flac,aa
007,gone.flac,aa
é,ba.flac,welsh
,ba.flac,
"""


@pytest.fixture(scope="module")
def tiny_recogniser():
    return pylbv.load(MODEL)


@pytest.fixture(autouse=True)
def corpus_directory(tmp_path, monkeypatch):
    shutil.copytree(TINY_MODEL_DIRECTORY / "clips", tmp_path, dirs_exist_ok=True)
    (tmp_path / "m.csv").write_text(MANIFEST, encoding="utf-8")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scored_rows(monkeypatch):
    """Return a list that gets the encoder count and the location of each row that the pipeline is given."""
    calls, identify_utterances = [], scoring.identify_utterances

    def record_call(model, utterances, priors):
        calls.extend((len(model.encoders), utterance.name) for utterance in utterances)
        return identify_utterances(model, utterances, priors)

    monkeypatch.setattr(scoring, "identify_utterances", record_call)
    return calls


def read_records(name):
    if name.endswith(".parquet"):
        return pq.read_table(name).to_pylist()
    with (gzip.open if name.endswith(".gz") else open)(name, "rt", encoding="utf-8", newline="") as file:
        if ".jsonl" in name:
            return list(map(json.loads, file))
        return list(csv.DictReader(file, delimiter="\t" if ".tsv" in name else ","))


def interrupt_run(recogniser, row_count, monkeypatch):
    """Run `annotate` on m.csv until `row_count` rows are journalled, and then cut the journal's last line."""
    annotate_tasks = scoring.Scorer.annotate_tasks

    def stop_early(scorer, tasks):
        yield from islice(annotate_tasks(scorer, tasks), row_count + 1)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(scoring.Scorer, "annotate_tasks", stop_early)
        recogniser.annotate("m.csv", "out.csv")
    (path,) = Path(".out.csv.work").glob("*.journal")
    os.truncate(path, path.stat().st_size - 9)


@pytest.mark.parametrize("output", ["out.csv", "out.tsv.gz", "out.jsonl", "out.parquet"])
def test_annotate_keeps_rows_and_columns_in_order(tiny_recogniser, output):
    summary = tiny_recogniser.annotate("m.csv", output)
    records = read_records(output)
    added = "language answer probability speech_seconds error label_probability label_status"
    assert list(records[0]) == ["note", "path", "language", *(f"lid_{name}" for name in added.split())]
    formula = "'=1+1" if "sv" in output else "=1+1"
    assert [record["note"] for record in records] == [formula, "two\nlines", "-1e-05", "007", "é", ""]
    assert [record["lid_answer"] for record in records] == ["ab", "aa", "none of these", "unreadable", "ba", "ba"]
    assert [record["lid_label_status"] or "" for record in records] == ["ok", "ok", "wrong", "review", "review", ""]
    assert "gone.flac: No such file" in records[3]["lid_error"]
    assert float(records[5]["lid_probability"]) == round(tiny_recogniser.identify("ba.flac").probability, 3)
    assert (summary.row_count, summary.error_count, summary.unknown_labels) == (6, 1, {"welsh"})
    assert summary.confusions["aa", "none of these"] == 1 and not list(Path().glob(".*"))


def test_annotate_command_writes_only_ok_rows_and_prints_counts(capsys):
    assert main(["annotate", str(MODEL), "m.csv", "-o", "out.csv", "--only-ok", "--label", "ba"]) == 1
    assert [record["path"] for record in read_records("out.csv")] == ["ab.flac", "aa.flac", "ba.flac"]
    out, err = capsys.readouterr()
    assert ["all", "6", "3", "2", "1"] in map(str.split, out.splitlines())
    assert "aa -> none of these" in out and "Wrote 3 of 6 rows" in out and "unreadable rows: 1" in err


def test_annotate_reads_its_own_output(tiny_recogniser):
    Path("aa.flac").rename("-aa.flac")
    Path("m.csv").write_text("path,language\n-aa.flac,aa\n")
    tiny_recogniser.annotate("m.csv", "first.csv")
    tiny_recogniser.annotate("first.csv", "second.csv")
    assert Path("first.csv").read_text() == Path("second.csv").read_text()
    assert read_records("second.csv")[0]["path"] == "'-aa.flac"


def test_annotate_keeps_cells_of_invalid_rows(tiny_recogniser):
    Path("a.csv").write_text("path,text,text\naa.flac,x,y,z\n")
    Path("b.jsonl").write_text('{"path": "ab.flac", "tags": [1], "text": "\\udc80"}\n{"path\n')
    tiny_recogniser.annotate(["a.csv", "b.jsonl"], "out.parquet")
    excess, valid, broken = read_records("out.parquet")
    assert [excess[name] for name in ("text", "text_3", "column_4", "lid_input")] == ["x", "y", "z", "a.csv"]
    assert (valid["tags"], valid["text"], valid["lid_answer"]) == ("[1]", r"\udc80", "ab")
    assert "a.csv:2: more cells" in excess["lid_error"] and "b.jsonl:2: not a JSON" in broken["lid_error"]


def test_annotate_warns_once_of_skipped_comment(tiny_recogniser, caplog):
    Path("m.csv").write_text("path,text,language\n# 1 hit,aa\naa.flac,x,aa\n")
    tiny_recogniser.annotate("m.csv", "out.csv")
    assert caplog.text.count("m.csv:2: skipped as a comment") == 1


def test_annotate_clears_label_columns_of_earlier_run(tiny_recogniser):
    Path("m.csv").write_text("path,lid_label_probability,lid_label_status\naa.flac,0.99,ok\n")
    tiny_recogniser.annotate("m.csv", "out.csv")
    (record,) = read_records("out.csv")
    assert record["lid_label_probability"] == record["lid_label_status"] == ""


def test_corpus_keeps_heading_that_equals_generated_name():
    Path("m.csv").write_text("path,text,text,text_3\naa.flac,x,y,z\n")
    (row,) = Corpus("m.csv", None, False)
    assert row.record == {"path": "aa.flac", "text": "x", "text_3_3": "y", "text_3": "z"}


def test_compute_fingerprint_depends_on_centroids():
    model = pylbv.load(effort="fast").model
    ((name, system),) = model.systems.items()
    first, *others = system.classifier.stages
    stages = (replace(first, heads=first.heads[1:]), *others)
    changed = replace(model, systems={name: replace(system, classifier=replace(system.classifier, stages=stages))})
    original, reloaded, enrolled = (
        scoring.Scorer(item, {}, None, None).compute_fingerprint()
        for item in (model, pylbv.load(effort="fast").model, changed)
    )
    assert original == reloaded != enrolled


def test_annotate_keeps_parquet_schema_and_audio(tiny_recogniser):
    tiny_recogniser.annotate(CORPORA / "table.parquet", "out.parquet")
    original, annotated = pq.read_table(CORPORA / "table.parquet"), pq.read_table("out.parquet")
    assert annotated.select(original.column_names).equals(original, check_metadata=True)
    assert annotated["lid_error"].null_count == 2
    tiny_recogniser.annotate(CORPORA / "table.parquet", "out.parquet", only_ok=True, force=True)
    assert read_records("out.parquet") == []


@pytest.mark.parametrize("source", ["m.csv", "all.parquet"])
@pytest.mark.parametrize("output", ["ok.parquet", "ok.jsonl"])
def test_annotate_writes_every_ok_row(tiny_recogniser, source, output):
    tiny_recogniser.annotate("m.csv", "all.parquet")
    tiny_recogniser.annotate(source, output, only_ok=True)
    assert [record["path"] for record in read_records(output)] == ["ab.flac", "aa.flac"]


def test_annotate_adds_custom_fields_to_lhotse_cuts(tiny_recogniser):
    tiny_recogniser.annotate(CORPORA / "cuts.jsonl.gz", "out.jsonl.gz")
    cuts = read_records("out.jsonl.gz")
    assert [cut.pop("custom")["lid_error"] for cut in cuts] == [None, None]
    assert cuts == read_records(str(CORPORA / "cuts.jsonl.gz"))
    tiny_recogniser.annotate(CORPORA / "derived_cuts.jsonl.gz", "derived.jsonl")
    assert read_records("derived.jsonl")[0]["tracks"][0]["cut"]["custom"]["lid_label_status"] == "review"


def test_annotate_runs_pipes_of_kaldi_directory_only_if_allowed(tiny_recogniser):
    Path("data").mkdir()
    tables = {"wav.scp": "r touch ran; cat aa.flac |\n", "segments": "u r 0 1.4\n", "utt2lang": "u aa\n"}
    for name, text in tables.items():
        Path("data", name).write_text(text)
    assert "--allow-pipes" in tiny_recogniser.annotate("data", "a.csv").first_error and not Path("ran").exists()
    assert tiny_recogniser.annotate("data", "b.csv", allow_pipes=True).statuses == {"aa": {"ok": 1}}
    assert Path("b.csv").read_text().startswith("id,path,start,end,language,lid_language,")


@pytest.mark.parametrize("has_metadata", [False, True])
def test_annotate_takes_labels_from_subdirectories(tiny_recogniser, has_metadata):
    Path("audio/ab").mkdir(parents=True)
    Path("ab.flac").rename("audio/ab/1.flac")
    if has_metadata:
        Path("audio/metadata.csv").write_text("file_name,text\nab/1.flac,hello\n")
    assert tiny_recogniser.annotate("audio", "out.csv").statuses == {"ab": {"ok": 1}}
    assert ("text" in read_records("out.csv")[0]) == has_metadata


def test_annotate_prefers_label_to_subdirectory_names(tiny_recogniser):
    Path("clips/anna").mkdir(parents=True)
    Path("ab.flac").rename("clips/anna/1.flac")
    assert tiny_recogniser.annotate("clips", "out.csv", label="ab").statuses == {"ab": {"ok": 1}}
    assert "language" not in read_records("out.csv")[0]


def test_annotate_does_not_count_unreadable_row_as_confusion(tiny_recogniser):
    summary = tiny_recogniser.annotate("m.csv", "out.csv")
    assert summary.error_count == 1
    assert summary.confusions == {("aa", "none of these"): 1, ("welsh", "ba"): 1}


@pytest.mark.parametrize(
    ("source", "output", "options", "message"),
    [
        ("m.csv", "m.csv", {"force": True}, "also an input"),
        ("m.csv", "mine.csv", {}, "--force"),
        ("m.csv", "out.xlsx", {}, "ends in .csv"),
        ("aa.flac", "out.csv", {}, "not a corpus"),
        ("mine.csv", "out.csv", {"only_ok": True}, "no row claims a language"),
        ("empty.csv", "out.csv", {}, "has no rows"),
    ],
)
def test_annotate_rejects_request_before_any_work(tiny_recogniser, scored_rows, source, output, options, message):
    Path("mine.csv").write_text("path\naa.flac\n")
    Path("empty.csv").write_text("path\n")
    with pytest.raises(InputError, match=message):
        tiny_recogniser.annotate(source, output, **options)
    assert not scored_rows and not list(Path().glob(".*"))


def test_annotate_rejects_concurrent_run(tiny_recogniser):
    with journal.acquire_work_directory(Path("out.csv")), pytest.raises(InputError, match="another `pylbv annotate`"):
        tiny_recogniser.annotate("m.csv", "out.csv")


@pytest.mark.parametrize(
    ("change", "expected_lines"),
    [("none", [6, 7, 8]), ("label", [5, 6, 7, 8]), ("audio", [3, 6, 7, 8]), ("priors", [2, 3, 5, 6, 7, 8])],
)
def test_annotate_resumes_and_repeats_only_stale_rows(
    tiny_recogniser, scored_rows, monkeypatch, change, expected_lines
):
    interrupt_run(tiny_recogniser, 3, monkeypatch)
    if change == "label":
        Path("m.csv").write_text(MANIFEST.replace("bb.flac,aa", "bb.flac,ab"), encoding="utf-8")
    if change == "audio":
        shutil.copy("ba.flac", "aa.flac")
    priors = {"aa": 0.5} if change == "priors" else None
    scored_rows.clear()
    tiny_recogniser.annotate("m.csv", "out.csv", priors=priors)
    assert [name for _, name in scored_rows] == [f"m.csv:{line}" for line in expected_lines]
    tiny_recogniser.annotate("m.csv", "plain.csv", priors=priors)
    assert Path("out.csv").read_bytes() == Path("plain.csv").read_bytes()


def test_annotate_jobs_finish_interrupted_run(tiny_recogniser, run_program, monkeypatch):
    interrupt_run(tiny_recogniser, 3, monkeypatch)
    result = run_program(
        sys.executable, "-m", "pylbv.cli.main", "annotate", MODEL, "m.csv", "-o", "out.csv", "--nj=2", fails=True
    )
    tiny_recogniser.annotate("m.csv", "plain.csv")
    assert "Resuming" in result.stderr
    assert Path("out.csv").read_bytes() == Path("plain.csv").read_bytes()


def test_journal_reader_finds_shuffled_results_of_many_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "BLOCK_ROWS", 4)
    monkeypatch.setattr(journal, "_MAX_OPEN_JOURNALS", 3)
    generator, expected = random.Random(0), {}
    for job in range(8):
        indices = sorted(generator.sample(range(100), 12))
        indices = [index for start in (0, 4, 8) for index in generator.sample(indices[start : start + 4], 4)]
        results = {(index, "ab"[job % 2]): Annotation(None, str(index), None, 0, None) for index in indices}
        journal.write_journal(tmp_path, f"job{job}", results.items())
        expected |= results
    paths = journal.compact_journals(tmp_path)
    reader, keys = journal.JournalReader(paths), [(index, digest) for index in range(100) for digest in "ab"]
    assert len(paths) <= 3 and list(map(reader.find_annotation, keys)) == list(map(expected.get, keys))


def test_corpus_yields_rows_before_reading_to_the_end():
    Path("m.csv").write_bytes(b"path\n" + b"aa.flac\n" * 5000 + b"\xff")
    corpus = Corpus("m.csv", None, False)
    assert next(iter(corpus)).record == {"path": "aa.flac"}
    with pytest.raises(InputError, match=r"m\.csv:5002: not UTF-8"):
        corpus.count_rows()


def test_scorer_runs_later_stages_only_on_unconfirmed_rows(tiny_recogniser, scored_rows):
    encoded = []

    def encode_chunks(chunks):
        encoded.extend(chunk[0] for chunk in chunks)
        return [2 * chunk for chunk in chunks]

    stage = SimpleNamespace(encoder=SimpleNamespace(ensure_weights=Path, uses_gpu=False), features=encode_chunks)
    front_ends = tiny_recogniser.model.front_ends | {"neural": Cascade((stage, stage))}
    model = replace(tiny_recogniser.model, front_ends=front_ends)
    Recogniser(model).annotate("m.csv", "out.csv")
    assert [name for count, name in scored_rows if count == 2] == ["m.csv:5", "m.csv:7", "m.csv:8"]
    cached = scoring._cache_first_stage(model).front_ends["neural"].members[0]
    for values in [1.0], [2.0], [2.0], [3.0], [1.0]:
        assert [rows[0] / 2 for rows in cached.features([np.array([value]) for value in values])] == values
    assert encoded == [1, 2, 3]


@pytest.mark.parametrize(
    ("label", "details", "expected"),
    [
        ("zh", {}, (0.999, "ok")),  # 0.9 * 0.98 / (0.9 * 0.98 + 0.1 / 2 * 0.02)
        ("yue_Hant", {}, (0.871, "review")),
        ("French", {}, (0.003, "wrong")),
        ("cy", {}, (None, "review")),
        ("fr", {"language": "fra", "probabilities": {"fra": 1.0}}, (None, "review")),
        ("zh", {"none_of_these": True}, (0.999, "review")),
        ("zh", {"shares": {"cmn": 0.8, "fra": 0.2}}, (0.999, "review")),
        ("fr", {"shares": {"cmn": 0.8, "fra": 0.2}}, (0.003, "review")),
        ("zh", {"language": None, "probabilities": {}}, (None, "review")),
    ],
)
def test_build_annotation_applies_label_as_prior(label, details, expected):
    probabilities = {"cmn": 0.78, "yue": 0.2, "deu": 0.0199, "fra": 0.0001}
    result = replace(Identification("", "cmn", 0.78, probabilities, None, None, {}, 1.0, None), **details)
    assert build_annotation(result, label, tuple(probabilities))[-2:] == expected


@pytest.mark.parametrize(("label", "expected"), [("ckb", "wrong"), ("ku", "review"), ("arz", "review")])
def test_build_annotation_refutes_only_languages_of_model(label, expected):
    probabilities = {"fas": 0.9998, "ckb": 0.0001, "ara": 0.0001}
    result = Identification("", "fas", 0.9998, probabilities, None, None, {}, 1.0, None)
    assert build_annotation(result, label, tuple(probabilities)).label_status == expected


@pytest.mark.parametrize(("probability", "expected"), [(0.005, True), (0.04, False)])
def test_is_conclusive_needs_margin_to_refute_label(probability, expected):
    assert Annotation("deu", "deu", 0.5, 1.0, None, probability, "wrong").is_conclusive == expected


def test_progress_logs_time_left(monkeypatch, caplog):
    monkeypatch.setattr(
        "pylbv.recogniser.annotation.progress.time", SimpleNamespace(monotonic=iter([0, 5, 6, 25]).__next__)
    )
    caplog.set_level("INFO", "pylbv")
    progress = Progress()
    for count in (100, 101, 140):
        progress.report_count(count, 1000)
    assert caplog.messages == ["140 of 1,000 rows (14%), 2.0 rows/s, 0:07:10 left"]
