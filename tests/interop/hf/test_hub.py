"""Hub names, against a hub of our own on the loopback address."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
from huggingface_hub import constants

import lmjax
from lmjax.common.errors import UserError
from lmjax.interop.hf.hub import locate_model
from lmjax.interop.hf.reading import config_file

MAIN, OLD, CONVERTED = "a" * 40, "b" * 40, "c" * 40
MODULES = [("Transformer", "body"), ("Pooling", "1_Pooling"), ("Dense", "projection"), ("Normalize", "3_Normalize")]


def model_files(architecture="BertModel", folder="", **settings):
    config = json.dumps({"model_type": "bert", "architectures": [architecture]} | settings)
    files = {"config.json": config, "model.safetensors": "weights", "vocab.txt": "[UNK]", "tokenizer_config.json": "{}"}
    return {folder + name: content for name, content in files.items()}


def embedder_files():
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in MODULES]
    names = ["config_sentence_transformers.json", "body/sentence_bert_config.json", "1_Pooling/config.json"]
    names += ["projection/config.json", "projection/model.safetensors"]
    return model_files(folder="body/") | dict.fromkeys(names, "{}") | {"modules.json": json.dumps(modules)}


def pickled(files, names):
    """Returns the files with pytorch_model.bin in place of the named ones."""
    pickles = {name.replace("model.safetensors", "pytorch_model.bin"): "pickle" for name in names}
    return {name: content for name, content in files.items() if name not in names} | pickles


def pull_request(number=2, author="SFconvertbot", history=(CONVERTED, MAIN), **changes):
    return {
        "num": number,
        "title": "Adding `safetensors` variant of this model",
        "author": {"name": author},
        "status": "open",
        "isPullRequest": True,
        "createdAt": "2024-01-01T00:00:00.000Z",
        "repo": {"name": "a/b", "type": "model"},
        "history": history,
    } | changes


class Hub(BaseHTTPRequestHandler):
    """Has one repository, a/b, whose files the server's `commits` hold. Like some mirrors, it lists branches only."""

    def answer(self):
        path = unquote(urlsplit(self.path).path)
        self.server.asked.append(path)
        if path == "/api/models/a/b" or path.startswith("/api/models/a/b/revision/"):
            return 200, {}, json.dumps({"id": "a/b"})
        discussions = self.server.discussions
        if path == "/api/models/a/b/discussions" and discussions is not None:
            return 200, {}, json.dumps({"discussions": discussions, "start": 0, "count": len(discussions)})
        revisions = {"main": MAIN, MAIN: MAIN, "refs/pr/1": OLD, OLD: OLD, CONVERTED: CONVERTED}
        for discussion in discussions or []:
            name = f"refs/pr/{discussion['num']}"
            revisions[name] = discussion["history"][0]
            if path == f"/api/models/a/b/commits/{name}":
                details = {"authors": [], "date": discussion["createdAt"], "title": "", "message": ""}
                return 200, {}, json.dumps([{"id": commit} | details for commit in discussion["history"]])
        for revision, commit in revisions.items():
            files = self.server.commits.get(commit, {})
            if path == f"/api/models/a/b/tree/{revision}" and revision != commit:
                return 200, {}, json.dumps([{"type": "file", "path": name, "size": 1, "oid": commit} for name in files])
            before, _, name = path.partition(f"/a/b/resolve/{revision}/")
            if not before and self.server.gated:
                return 401, {"X-Error-Code": "GatedRepo"}, ""
            if not before and name in files:
                return 200, {"X-Repo-Commit": commit}, files[name]
            if not before:
                return 404, {"X-Repo-Commit": commit, "X-Error-Code": "EntryNotFound"}, ""
        return 404, {"X-Error-Code": "RevisionNotFound" if "/a/b/" in path else "RepoNotFound"}, ""

    def do_HEAD(self):
        status, headers, text = self.answer()
        self.body = text if isinstance(text, bytes) else text.encode()
        self.send_response(status)
        headers |= {"Content-Length": len(self.body), "ETag": hashlib.sha1(self.body).hexdigest()}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.commits, server.gated = [], {}, False
        server.discussions = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.chdir(tmp_path)
        server.go_offline = lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        yield server
        server.shutdown()


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def fetch_as_another_library(names):
    for name in names:
        try:
            huggingface_hub.hf_hub_download("a/b", name)
        except huggingface_hub.errors.EntryNotFoundError:
            continue


def test_only_a_models_own_files_are_downloaded_and_only_once(server, tmp_path):
    wanted = {name: name for name in ["1_Pooling/config.json", "config.json", "model.safetensors", "vocab.txt"]}
    unwanted = {name: name for name in ["model/model.safetensors", "onnx/config.json", "pytorch_model.bin"]}
    server.commits[MAIN] = wanted | unwanted
    folder = locate_model("a/b", "model")
    assert folder == tmp_path / "hub/models--a--b/snapshots" / MAIN
    assert contents(folder) == wanted
    server.asked.clear()
    assert locate_model("a/b", "model") == folder
    assert not server.asked


def test_an_uploaded_onnx_export_loads_by_name_and_again_offline(server, pretrained, tmp_path):
    export = tmp_path / "export"
    lmjax.run(lmjax.ExportConfig(model=pretrained, format="onnx", output=export))
    server.commits[MAIN] = {file.name: file.read_bytes() for file in export.iterdir()}
    expected = lmjax.load(export).embed(["The goat."])
    assert (lmjax.load("a/b").embed(["The goat."]) == expected).all()
    server.go_offline()
    assert (lmjax.load("a/b").embed(["The goat."]) == expected).all()


def test_every_module_of_an_embedder_is_downloaded_and_found_again_offline(server, monkeypatch, tmp_path):
    server.commits[MAIN] = embedder_files() | {"onnx/config.json": "{}", "projection/pytorch_model.bin": "pickle"}
    folder = locate_model("a/b", "model")
    assert contents(folder) == embedder_files()
    server.go_offline()
    monkeypatch.setenv("LMJAX_CACHE", str(tmp_path / "another"))
    assert locate_model("a/b", "model") == folder


def test_a_cache_that_has_lost_any_one_file_is_refused_offline(server):
    server.commits[MAIN] = embedder_files()
    folder = locate_model("a/b", "model")
    server.go_offline()
    for name in embedder_files():
        moved = (folder / name).rename(folder / "moved")
        with pytest.raises(UserError, match=f"its cache lacks .*{name.rpartition('/')[2]}"):
            locate_model("a/b", "model")
        moved.rename(folder / name)


def test_an_embedder_that_transformers_cached_is_completed_online_and_refused_offline(server, monkeypatch):
    server.commits[MAIN] = model_files() | {"modules.json": "[]", "1_Pooling/config.json": "{}"}
    fetch_as_another_library(model_files())
    server.go_offline()
    with pytest.raises(UserError, match=r"lacks modules\.json.*give the folder"):
        locate_model("a/b", "model")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert contents(locate_model("a/b", "model")) == server.commits[MAIN]


@pytest.mark.parametrize(
    ("files", "tried"),
    [(embedder_files(), []), (model_files(), ["modules.json"]), (model_files("BertForSequenceClassification"), [])],
)
def test_a_model_that_another_library_cached_whole_loads_offline(server, files, tried):
    server.commits[MAIN] = files
    fetch_as_another_library([*files, *tried])
    server.go_offline()
    assert contents(locate_model("a/b", "model")) == files


def test_an_embedder_without_prompts_loads_offline_from_another_librarys_cache(server):
    files = {name: content for name, content in embedder_files().items() if name != "config_sentence_transformers.json"}
    server.commits[MAIN] = files
    fetch_as_another_library(files)
    server.go_offline()
    assert contents(locate_model("a/b", "model")) == files


def test_a_name_takes_a_subfolder_and_a_revision(server):
    server.commits[MAIN] = model_files() | model_files("BertForMaskedLM", "runs/best/")
    server.commits[OLD] = model_files(folder="runs/best/", hidden_size=24)
    assert contents(locate_model("a/b/runs/best", "model")) == model_files("BertForMaskedLM")
    assert not any(path.endswith((f"{MAIN}/model.safetensors", "main/config.json")) for path in server.asked)
    old = locate_model("a/b/runs/best@refs/pr/1", "model")
    assert contents(old) == model_files(hidden_size=24)
    with pytest.raises(UserError, match="it has no revision v2"):
        locate_model("a/b@v2", "model")
    server.go_offline()
    assert locate_model("a/b/runs/best@refs/pr/1", "model") == locate_model(f"a/b/runs/best@{OLD}", "model") == old


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (model_files(model_type="llama"), "'llama' is not supported"),
        (model_files(position_embedding_type="alibi"), "position_embedding_type"),
        (model_files(tokenizer_class="BertJapaneseTokenizer"), "BertJapaneseTokenizer"),
        ({"config.json": '{"model_type": "bert"}', "vocab.txt": "[UNK]", "pytorch_model.bin": "x"}, "pickled weights"),
    ],
)
def test_a_model_that_cannot_load_is_refused_before_its_weights_are_downloaded(server, files, message):
    server.commits[MAIN] = files
    for _ in range(2):
        with pytest.raises(UserError, match=message):
            locate_model("a/b", "model")
    assert not any(path.endswith((".safetensors", ".bin")) for path in server.asked)


@pytest.mark.parametrize(
    "names",
    [
        ["body/model.safetensors"],
        ["projection/model.safetensors"],
        ["body/model.safetensors", "projection/model.safetensors"],
    ],
)
def test_pickled_weights_load_from_the_bots_conversion_and_then_offline(server, names):
    server.commits[MAIN] = pickled(embedder_files(), names)
    server.commits[CONVERTED] = server.commits[MAIN] | embedder_files()
    server.commits[OLD] = dict.fromkeys(server.commits[CONVERTED], "a stranger's")
    server.discussions = [pull_request(3, author="stranger", history=(OLD, MAIN)), pull_request()]
    locate_model("a/b", "model", weights=False)
    folder = locate_model("a/b", "model")
    assert contents(folder) == embedder_files()
    assert not any(path.endswith(".bin") for path in server.asked)
    server.asked.clear()
    assert locate_model("a/b", "model") == folder
    assert not server.asked
    server.go_offline()
    assert locate_model("a/b", "model") == locate_model(f"a/b@{MAIN}", "model") == folder


def test_a_conversion_serves_the_revision_and_subfolder_that_it_was_made_from(server):
    server.commits[MAIN] = pickled(model_files(folder="best/"), ["best/model.safetensors"])
    server.commits[OLD] = server.commits[MAIN] | model_files("BertForMaskedLM")
    server.commits[CONVERTED] = server.commits[OLD] | model_files(folder="best/")
    server.discussions = [pull_request(history=(CONVERTED, OLD))]
    with pytest.raises(UserError, match="no conversion of this revision"):
        locate_model("a/b/best", "model")
    for _ in ("online", "offline"):
        assert contents(locate_model("a/b/best@refs/pr/1", "model")) == model_files()
        assert locate_model("a/b@refs/pr/1", "model").name == OLD
        server.go_offline()


@pytest.mark.parametrize(
    "discussions",
    [
        [],
        None,  # The server does not list discussions.
        [pull_request(author="stranger")],
        [pull_request(status="closed")],
        [pull_request(title="Update config.json")],
        [pull_request(history=(CONVERTED, OLD, MAIN))],  # Someone has added a commit.
        [pull_request(history=(OLD, MAIN))],  # It leaves the Dense module pickled.
    ],
)
def test_without_the_bots_whole_conversion_the_error_gives_the_command_that_converts(server, discussions):
    server.commits[MAIN] = pickled(embedder_files(), ["body/model.safetensors", "projection/model.safetensors"])
    server.commits[OLD] = pickled(embedder_files(), ["projection/model.safetensors"])
    server.commits[CONVERTED] = embedder_files()
    server.discussions = discussions
    download = f"hf download a/b --revision {MAIN} --local-dir b-converted"
    with pytest.raises(UserError, match=f"{download} && python -c .* b-converted/body b-converted/projection$"):
        locate_model("a/b", "model")
    assert not any(path.endswith((".safetensors", ".bin")) for path in server.asked)


@pytest.mark.parametrize("folder", [".", "0_StaticEmbedding"])
def test_a_static_embedder_needs_no_transformers_config(server, folder):
    modules = json.dumps([{"type": "sentence_transformers.models.StaticEmbedding", "path": folder}])
    own_files = {f"{folder}/{name}".removeprefix("./"): name for name in ("model.safetensors", "tokenizer.json")}
    server.commits[MAIN] = own_files | {"modules.json": modules}
    for _ in ("online", "offline"):
        assert contents(locate_model("a/b", "model")) == server.commits[MAIN]
        server.go_offline()


@pytest.mark.parametrize(("name", "message"), [("a/b", "it is gated"), ("a/hidden", "it is private")])
def test_a_gated_or_private_model_says_how_to_log_in(server, name, message):
    server.commits[MAIN], server.gated = model_files(), True
    with pytest.raises(UserError, match=f"{message}.*`hf auth login`, or set HF_TOKEN"):
        locate_model(name, "model")


def test_a_mistyped_workdir_is_not_sent_to_the_hub(server, tmp_path):
    (tmp_path / "runs").mkdir()
    for name in ("runs/typo", "runs/typo/checkpoints/5"):
        with pytest.raises(UserError, match="no such file or folder in runs"):
            locate_model(name, "model")
    assert not server.asked


def test_an_adapter_brings_the_revision_of_its_base_that_it_names(server):
    adapter = {"peft_type": "LORA", "base_model_name_or_path": "a/b", "revision": "refs/pr/1"}
    server.commits[MAIN] = {"adapter_config.json": json.dumps(adapter), "adapter_model.safetensors": "weights"}
    server.commits[OLD] = model_files()
    for _ in ("online", "offline"):
        folder = locate_model("a/b", "model")
        assert contents(folder) == server.commits[MAIN]
        assert contents(config_file(folder).parent) == model_files()
        server.go_offline()
