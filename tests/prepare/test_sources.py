"""How sources are written, found and identified."""

import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import datasets
import pytest
from huggingface_hub import constants
from pydantic import ValidationError

from rlvr.stages.artifacts.fingerprint import file_digest
from rlvr.stages.errors import UserError
from rlvr.stages.params.data import DataParams, SourceParams
from rlvr.stages.prepare.sources import resolve_benchmark, source_identity


@pytest.mark.parametrize(
    ("settings", "place"),
    [
        ({"train": {"path": "a", "anser_column": "b"}}, ("train", "anser_column")),
        ({"train": ["a", {"path": "a", "tolerance": 5}]}, ("train", 1, "tolerance")),
        ({"train": {"path": "a.csv", "config": "main"}}, ("train",)),
        ({"train": []}, ("train",)),
        ({"eval": {"test": None}}, ("eval", "test")),
        ({"prompt_template": "Solve {question}"}, ("prompt_template",)),
        *(({"eval": {name: "a"}}, ("eval",)) for name in ("Train", "../up", "a/b", ".a", "")),
        ({"eval": {"aime": "a", "AIME": "b"}}, ("eval",)),
    ],
)
def test_a_bad_setting_gives_one_error_at_its_key(settings, place):
    with pytest.raises(ValidationError) as caught:
        DataParams(**settings)
    assert [error["loc"] for error in caught.value.errors()] == [place]


@pytest.mark.filterwarnings("error")
def test_settings_survive_being_stored_as_json():
    data = DataParams(train=["a", {"path": "b", "tolerance": 0.1}], eval={"c": {"path": "hf:c"}})
    assert DataParams(**json.loads(data.model_dump_json())) == data


@pytest.mark.parametrize("source", ["set/a.jsonl", "set", "set/*.jsonl", "hf:set"])
def test_identity_follows_content_and_not_place(tmp_path, jsonl, source):
    jsonl("here/set/a.jsonl", [("a", "1")])
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    here = source_identity(source, tmp_path / "here", file_digest)
    assert json.loads(json.dumps(here)) == source_identity(source, tmp_path / "there", file_digest)
    jsonl("there/set/a.jsonl", [("a", "2")])
    assert here != source_identity(source, tmp_path / "there", file_digest)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gone.jsonl", "gone.jsonl does not exist"),
        ("*.csv", "has no data file"),
        ("builtin:sums", "builtin:addition"),
        ("{path: a.csv, spilt: test}", "spilt"),
        ("{path: [}", "not a YAML mapping"),
    ],
)
def test_a_source_that_names_nothing_is_refused(tmp_path, source, message):
    with pytest.raises(UserError, match=message):
        source_identity(source, tmp_path, file_digest)


def test_identity_imports_no_heavy_library():
    program = (
        "import pathlib, sys; from rlvr.stages.prepare.sources import source_identity\n"
        "source_identity(['builtin:addition', sys.argv[1]], pathlib.Path(), str)\n"
        "print({'datasets', 'pyarrow', 'transformers', 'numpy'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program, __file__]) == b"set()\n"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub on loopback, which gives the reply that the test puts in the dict."""
    reply = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(reply["status"])
            if reply["status"] == 404:
                self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()
            self.wfile.write(json.dumps({"id": "org/sums", "sha": reply.get("sha")}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield reply
        server.shutdown()
        thread.join()


def test_a_hub_set_is_identified_by_its_commit_also_while_the_hub_is_down(tmp_path, hub):
    hub.update(status=200, sha="a" * 40)
    online = source_identity("hf:org/sums", tmp_path, file_digest)
    hub.update(sha="b" * 40)
    assert source_identity("hf:org/sums", tmp_path, file_digest) != online
    hub.update(status=500)
    (tmp_path / "cache/datasets--org--sums/snapshots" / ("a" * 40)).mkdir(parents=True)
    assert source_identity("hf:org/sums", tmp_path, file_digest) == online


def test_a_name_that_the_hub_lacks_is_refused(tmp_path, hub):
    hub.update(status=404)
    with pytest.raises(UserError, match="hf:org/sums was not found"):
        source_identity("hf:org/sums", tmp_path, file_digest)


@pytest.mark.parametrize("source", ["hf:repository", "saved"])
def test_training_takes_the_train_split_and_evaluation_the_test_split(
    tmp_path, run_prepare, monkeypatch, source
):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    splits = datasets.DatasetDict()
    for name in ("train", "test"):
        splits[name] = datasets.Dataset.from_list([{"question": name, "answer": "025"}])
        splits[name].to_parquet(tmp_path / f"repository/data/{name}-00000-of-00001.parquet")
    splits.save_to_disk(tmp_path / "saved")
    done = run_prepare(train=source, eval={"held": source})
    assert (done.prompts(), done.prompts("held")) == (["train"], ["test"])
    with pytest.raises(UserError, match="has the splits train, test"):
        run_prepare(train={"path": source, "split": "dev"})


@pytest.mark.parametrize(("own", "tolerance"), [(None, 0.05), (0.0, 0.0)])
def test_minervas_short_name_brings_a_tolerance_that_a_source_can_replace(tmp_path, own, tolerance):
    source = SourceParams(path="minerva", tolerance=own)
    assert resolve_benchmark(source, tmp_path).tolerance == tolerance
