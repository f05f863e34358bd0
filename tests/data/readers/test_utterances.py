from pathlib import Path

import numpy as np
import pytest

from pylbv.audio.source import Segment, Source, UnusableAudioError
from pylbv.base.shards import Shard
from pylbv.data.readers.directory import DataDirectory, read_data_directory
from pylbv.data.readers.utterances import (
    Samples,
    Utterance,
    list_directory_utterances,
    list_utterance_ids,
    read_channels,
    read_utterances,
)


def make_segmented_directory(lengths):
    """Return a recording for each of `lengths` in minutes, in one-minute segments whose ids interleave them."""
    return DataDirectory(
        Path(),
        {f"r{index}": Source("unused") for index in range(len(lengths))},
        {
            f"{minute:03}-{recording}": Segment(f"r{recording}", 60 * minute, 60 * minute + 60)
            for recording, count in enumerate(lengths)
            for minute in range(count)
        },
    )


def list_shards(directory, job_count):
    return [list_utterance_ids(directory, Shard(number, job_count)) for number in range(1, job_count + 1)]


@pytest.mark.parametrize("job_count", [1, 2, 7, 100])
def test_list_utterance_ids_keeps_short_recordings_in_one_shard(job_count):
    directory = make_segmented_directory([3, 9, 1, 5, 2])
    shards = list_shards(directory, job_count)
    assert sorted(key for shard in shards for key in shard) == directory.utterances
    assert sum(len(set(map(directory.get_recording_id, shard))) for shard in shards) == 5


def test_list_utterance_ids_splits_long_recordings_across_shards():
    assert [len(shard) for shard in list_shards(make_segmented_directory([180, 60]), 8)] == [30] * 8


def test_read_utterances_runs_a_pipe_once_and_isolates_its_failure(make_set):
    directory = make_set("d", "en", count=1)
    (directory / "wav.scp").write_text("bad echo >> bad; exit 3 |\ngood echo >> good; cat d/d-en-0.wav |\n")
    (directory / "segments").write_text("a bad 0 1\nb good 1 -1\nc bad 1 2\nd good 0 1.5\ne good 0 1 1\n")
    results = {}
    for key, blocks in read_utterances(list_directory_utterances(read_data_directory(directory)), 1000):
        try:
            results[key] = len(np.concatenate(list(blocks)))
        except UnusableAudioError as error:
            results[key] = str(error)
    assert (results["b"], results["d"]) == (1000, 1500)
    assert "exit status 3" in results["a"] and results["a"] == results["c"] and "channel 1" in results["e"]
    assert Path("bad").read_text() == Path("good").read_text() == "\n"


def test_read_utterances_allows_blocks_to_be_consumed_late_or_never(kaldi_case):
    pending = dict(read_utterances(list_directory_utterances(read_data_directory(kaldi_case("table_segments"))), 8000))
    assert sum(map(len, pending["r-4"])) == 4008


def test_read_channels_returns_the_active_channel_at_every_rate():
    right_only = Samples(np.column_stack([np.zeros(8000), np.sin(np.arange(8000))]), 8000)
    (_, found), (_, absent) = read_channels(
        [Utterance("a", right_only), Utterance("b", right_only, channel=2)], [8000, 16000]
    )
    blocks = list(found)
    assert [sum(len(block.channels[1][rate]) for block in blocks) for rate in (8000, 16000)] == [8000, 16000]
    with pytest.raises(UnusableAudioError, match="b: there is no channel 2"):
        list(absent)
