"""Finding, downloading and verifying weights, against a mock hub on the loopback interface."""

import hashlib
import json
import shutil
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from pylbv.errors import InputError
from pylbv.systems.neural import hub
from pylbv.systems.neural.encoder import Encoder, open_encoder
from pylbv.systems.neural.options import NeuralOptions
from pylbv.systems.neural.weights import Weights, find_weights

NAME, COMMIT, TENSORS = "some/whisper", "c" * 40, "model.safetensors"
TOKENS = {"<|endoftext|>": 9, "<|cs|>": 11, "<|haw|>": 12, "<|0.00|>": 16}


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.files`. Each request first takes any fault that `server.faults` lists for its method and file."""

    def do_GET(self):
        revision, filename = self.path.split("/")[-2:]
        self.server.requests.append((self.command, revision, filename))
        fault = (self.server.faults.get((self.command, filename)) or [None]).pop(0)
        if fault == "hang":
            self.server.stopped.wait()
            return
        content = self.server.files.get(filename, b"")
        self.send_response(429 if fault == "busy" else 200 if content else 404)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.new("sha1" if filename.endswith(".json") else "sha256", content).hexdigest())
        self.send_header("Content-Length", len(content))
        if not content and fault != "mirror":
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[:-9] + bytes(9) if fault == "corrupt" else content)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(whisper_directory, tmp_path, monkeypatch):
    """Start the mock hub, with an empty cache and no delay between retries."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    server.files = {file.name: file.read_bytes() for file in whisper_directory.iterdir()}
    server.requests, server.faults, server.stopped = [], {}, Event()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    settings = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_ASSETS_CACHE": str(tmp_path / "assets"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": 10,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(**vars(time) | {"sleep": lambda _: None}))
    monkeypatch.setattr(hub, "_LARGE_FILE_BYTES", 100_000)
    Thread(target=server.serve_forever, args=(0.005,)).start()
    yield server
    server.stopped.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def pinned(server):
    """Return the hub's encoder as a stored model names it."""
    return Encoder(
        Weights(NAME, COMMIT, hashlib.sha256(server.files[TENSORS]).hexdigest()), "whisper", (1,), (), "int8"
    )


def list_downloads(server):
    return [filename for method, _, filename in server.requests if method == "GET"]


def corrupt_file(file):
    file.write_bytes(file.read_bytes()[:-9] + bytes(9))


def test_ensure_weights_prepares_network_for_offline_use(server, pinned, capsys, monkeypatch):
    directory = pinned.ensure_weights()
    assert capsys.readouterr().err.count(f"Fetching {NAME}") == 1
    server.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert pinned.network.block_names[-1] == "decoder"
    assert pinned.ensure_weights() == directory
    assert (server.requests, capsys.readouterr().err) == ([], "")


def test_open_encoder_reuses_pinned_weights_offline(server, pinned, monkeypatch):
    pinned.ensure_weights()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    encoder = open_encoder(NeuralOptions(NAME))
    assert (encoder.weights, encoder.codes) == (pinned.weights, ("cs", "en", "hi", "pl", "ur"))


def test_ensure_weights_names_remedies_offline(pinned, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=rf"pylbv download.*hf download {NAME} --revision {COMMIT}.*--encoder DIR"):
        pinned.ensure_weights()


@pytest.mark.parametrize("filename", [TENSORS, "config.json"])
def test_find_weights_repeats_corrupt_download(server, pinned, filename):
    server.faults["GET", filename] = ["corrupt"]
    assert find_weights(NAME)[0] == pinned.weights
    assert list_downloads(server).count(filename) == 2


def test_find_weights_rejects_download_that_is_corrupt_twice(server, pinned):
    server.faults["GET", TENSORS] = ["corrupt"] * 2
    with pytest.raises(InputError, match=r"two downloads of model\.safetensors were corrupt"):
        find_weights(NAME)
    assert find_weights(NAME)[0] == pinned.weights


@pytest.mark.parametrize("filename", [TENSORS, "config.json"])
def test_ensure_weights_replaces_corrupt_cached_file(server, pinned, monkeypatch, caplog, filename):
    file = pinned.ensure_weights() / filename
    corrupt_file(file)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for load in (pinned.ensure_weights, lambda: find_weights(NAME)):
        with pytest.raises(InputError, match="pylbv download"):
            load()
    assert f"{file} is corrupt" in caplog.text
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert (pinned.ensure_weights() / filename).read_bytes() == server.files[filename]


def test_ensure_weights_rejects_other_weights_on_hub(pinned):
    with pytest.raises(InputError, match="does not hold the weights"):
        replace(pinned.weights, checksum="0" * 64).ensure_directory()


@pytest.mark.parametrize(("is_writable", "expected_count"), [(True, 1), (False, 3)])
def test_ensure_weights_hashes_once_if_cache_is_writable(pinned, tmp_path, monkeypatch, is_writable, expected_count):
    if not is_writable:
        (tmp_path / "assets").touch()
    calls, file_digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *arguments: calls.append(file_digest(*arguments)))
    for _ in range(3):
        hub._hash_files.cache_clear()  # as in a new process
        pinned.ensure_weights()
    assert len(calls) == expected_count


@pytest.mark.parametrize(("method", "fault"), [("HEAD", "busy"), ("GET", "busy"), ("HEAD", "hang")])
def test_find_weights_retries_failed_request(server, pinned, monkeypatch, method, fault):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.3)
    server.faults[method, "config.json"] = [fault]
    assert find_weights(NAME)[0] == pinned.weights


def test_find_weights_times_out_if_hub_never_answers(server, monkeypatch, caplog):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.02)
    server.faults["HEAD", "config.json"] = ["hang"] * 100
    with pytest.raises(InputError, match="timed out"):
        find_weights(NAME)
    assert "Retrying" in caplog.text


def test_find_weights_downloads_only_missing_shard(server, tmp_path):
    shards = {f"model-0000{number}-of-00002.safetensors": bytes([number]) for number in (1, 2)}
    del server.files[TENSORS]
    server.faults["HEAD", TENSORS] = ["mirror"]  # whose 404 has no error code
    index = {"weight_map": {shard: shard for shard in shards}}
    server.files |= shards | {"model.safetensors.index.json": json.dumps(index).encode()}
    weights, directory = find_weights(NAME)
    assert weights.checksum == hashlib.sha256(b"\1\2").hexdigest()
    missing = directory / max(shards)
    missing.resolve().unlink()
    missing.unlink()
    copy = shutil.copytree(directory, tmp_path / "copy")
    with pytest.raises(InputError, match=f"has no {missing.name}"):
        find_weights(str(copy))
    server.requests.clear()
    assert find_weights(NAME)[0] == weights
    assert list_downloads(server) == [missing.name]


def test_find_weights_rejects_architecture_before_downloading_tensors(server):
    server.files["config.json"] = b'{"model_type": "bert"}'
    with pytest.raises(InputError, match="of type 'bert'"):
        find_weights(NAME)
    assert list_downloads(server) == ["config.json"]


def test_find_weights_suggests_revision_without_safetensors(server):
    server.files["pytorch_model.bin"] = server.files.pop(TENSORS)
    with pytest.raises(InputError, match="name@revision"):
        find_weights(NAME)


def test_open_encoder_pins_named_revision_and_keeps_it_apart_from_main(server, pinned):
    assert open_encoder(NeuralOptions(f"{NAME}@refs/pr/7")).weights == pinned.weights
    assert {revision for _, revision, _ in server.requests} == {"refs%2Fpr%2F7", COMMIT}
    assert hub.find_default_revision(NAME) == "main"


@pytest.mark.parametrize("generation_config", [b"", b'{"max_length": 448}'])
@pytest.mark.parametrize(
    ("filename", "content"),
    [
        ("added_tokens.json", TOKENS),
        ("tokenizer.json", {"added_tokens": [{"id": key, "content": token} for token, key in TOKENS.items()]}),
        ("tokenizer_config.json", {"added_tokens_decoder": {key: {"content": token} for token, key in TOKENS.items()}}),
    ],
)
def test_open_encoder_reads_language_tokens_from_tokenizer(server, monkeypatch, generation_config, filename, content):
    server.files |= {"generation_config.json": generation_config, filename: json.dumps(content).encode()}
    encoder = open_encoder(NeuralOptions(NAME))
    assert (encoder.codes, encoder.tokens) == (("cs", "haw"), (11, 12))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert open_encoder(NeuralOptions(NAME)) == encoder


def test_open_encoder_ignores_untrained_tokens_of_english_only_whisper(server):
    config = json.loads(server.files["config.json"]) | {"vocab_size": 51864}
    server.files |= {"config.json": json.dumps(config).encode(), "generation_config.json": b"{}"}
    server.files["added_tokens.json"] = json.dumps(TOKENS).encode()
    assert open_encoder(NeuralOptions(NAME)).codes == ()
