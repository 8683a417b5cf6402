"""Hub access, against a stand-in for the hub on the loopback interface."""

import hashlib
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants, file_download, utils

from gptkern import GPT2, CheckpointError, Config
from gptkern._checkpoints.hub import HubRepository

COMMIT = "c0ffee" + "0" * 34


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        repository, _, rest = self.path.partition("/resolve/")
        revision, _, name = rest.partition("/")
        path = self.server.folder / name
        fault = (
            (repository != "/owner/tiny" and "RepoNotFound")
            or (revision not in ("main", "v1", COMMIT) and "RevisionNotFound")
            or (not path.is_file() and "EntryNotFound")
        )
        content = b"" if fault else path.read_bytes()
        self.send_response(404 if fault else 200)
        if fault and self.server.names_faults:
            self.send_header("X-Error-Code", fault)
        if not fault or (fault == "EntryNotFound" and self.server.names_faults):
            self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


def set_offline(monkeypatch, offline):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
    getattr(utils, "reset_sessions", lambda: None)()  # older clients' sessions keep the mode


@pytest.fixture
def hub(tiny_folder, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.requests = shutil.copytree(tiny_folder, tmp_path / "repository"), []
        server.names_faults = True
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        for module in (constants, file_download):  # older clients keep a copy in the second
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        set_offline(monkeypatch, False)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def downloads(hub):
    return {
        path.split("/")[-1] for verb, path in hub.requests if verb == "GET" and "resolve" in path
    }


def assert_served_from_the_cache(hub):
    """The client remembers no absent file from a mirror whose answer names no commit."""
    assert not (hub.requests if hub.names_faults else downloads(hub))


@pytest.mark.parametrize("names_faults", [True, False], ids=["hub", "mirror"])
@pytest.mark.parametrize("revision", [None, "v1", COMMIT])
def test_one_download_then_no_more_requests(hub, tiny_model, revision, names_faults):
    hub.names_faults = names_faults
    (hub.folder / "pytorch_model.bin").write_text("another format of the same weights")
    GPT2.from_pretrained("owner/tiny", revision=revision)
    assert downloads(hub) == {"config.json", "model.safetensors", "vocab.json", "merges.txt"}
    hub.requests.clear()
    model = GPT2.from_pretrained("owner/tiny", revision=revision)
    assert model.generate("cat") == tiny_model.generate("cat")
    assert_served_from_the_cache(hub)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_download_shows_progress_on_a_terminal_only(hub, capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    GPT2.from_pretrained("owner/tiny")
    out, err = capsys.readouterr()
    assert out == "" and ("model.safetensors" in err if terminal else err == "")


def test_a_cache_that_lacks_the_weights_is_completed(hub, tmp_path):
    GPT2.from_pretrained("owner/tiny")
    next((tmp_path / "cache").rglob("model.safetensors")).unlink()
    assert GPT2.from_pretrained("owner/tiny").config.n_layers == 2


def test_an_interrupted_download_of_the_tokenizer_is_completed(hub, monkeypatch):
    (hub.folder / "added_tokens.json").write_text("{}")
    download = HubRepository._download

    def interrupt(repository, name):
        if name == "added_tokens.json":
            raise KeyboardInterrupt
        return download(repository, name)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(HubRepository, "_download", interrupt)
        GPT2.from_pretrained("owner/tiny")
    GPT2.from_pretrained("owner/tiny").generate("cat")
    assert "added_tokens.json" in downloads(hub)


@pytest.fixture
def partly_cached(hub):
    """The cache as another tool left it, without the repository's added tokens."""
    (hub.folder / "added_tokens.json").write_text('{"<new>": 300}')
    for name in ("config.json", "model.safetensors", "vocab.json", "merges.txt"):
        file_download.hf_hub_download("owner/tiny", name, cache_dir=constants.HF_HUB_CACHE)


def test_tokenizer_files_that_another_tool_left_out_are_asked_for(hub, partly_cached):
    hub.requests.clear()
    assert GPT2.from_pretrained("owner/tiny").tokenizer.encode("<new>") == [300]
    assert not [path for _, path in hub.requests if "/resolve/main/" in path]  # which may move


def test_a_partly_cached_tokenizer_serves_offline_with_a_note(hub, partly_cached, monkeypatch):
    set_offline(monkeypatch, True)
    with pytest.warns(UserWarning) as notes:
        assert GPT2.from_pretrained("owner/tiny").generate("cat")
    assert "could not be asked whether its tokenizer has more" in str(notes[-1].message)


def test_a_silent_hub_is_waited_for_once_when_the_cache_serves(hub, partly_cached, monkeypatch):
    monkeypatch.setattr(Handler, "do_HEAD", lambda handler: hub.requests.append(handler.path))
    hub.requests.clear()
    with pytest.warns(UserWarning, match="could not be asked"):
        assert GPT2.from_pretrained("owner/tiny").generate("cat")
    assert len([request for request in hub.requests if "resolve" in request]) == 1


def test_another_architecture_is_refused_before_its_weights_are_downloaded(hub):
    (hub.folder / "config.json").write_text('{"model_type": "llama"}')
    with pytest.raises(CheckpointError, match="llama"):
        GPT2.from_pretrained("owner/tiny")
    assert downloads(hub) == {"config.json"}


def test_a_mistyped_name_or_revision(hub):
    with pytest.raises(CheckpointError, match=r"owner/tinny: .*no such model.*its folder"):
        GPT2.from_pretrained("owner/tinny")
    with pytest.raises(CheckpointError, match="no revision 'v2'"):
        GPT2.from_pretrained("owner/tiny", revision="v2")


@pytest.mark.parametrize("path", ["./absent", "/absent/model", "out/ckpt.pt", "a/b/c", "~/absent"])
def test_a_mistyped_path_never_goes_to_the_hub(hub, path):
    with pytest.raises(CheckpointError, match="no such file or folder"):
        GPT2.from_pretrained(path)
    assert hub.requests == []


def test_no_network_and_nothing_cached_fails_without_retrying(hub, monkeypatch):
    def hang_up(handler):
        hub.requests.append(handler.path)

    monkeypatch.setattr(Handler, "do_HEAD", hang_up)
    with pytest.raises(CheckpointError, match=r"not cached.*cannot be reached.*its folder"):
        GPT2.from_pretrained("owner/tiny")
    assert len([request for request in hub.requests if "resolve" in request]) == 1


def answer_with(monkeypatch, status, when, headers=()):
    """Makes the stand-in answer so to the requests that `when` picks."""
    usual = Handler.do_HEAD

    def answer(handler):
        if not when(handler):
            return usual(handler)
        handler.send_response(status)
        for header in [*headers, ("Content-Length", "0")]:
            handler.send_header(*header)
        handler.end_headers()
        return b""

    monkeypatch.setattr(Handler, "do_HEAD", answer)


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_asked_again(hub, monkeypatch, status):
    busy = iter([True])
    answer_with(monkeypatch, status, lambda asked: "resolve" in asked.path and next(busy, False))
    assert GPT2.from_pretrained("owner/tiny").config.n_layers == 2


def test_a_refused_token_is_not_blamed_on_the_name(hub, monkeypatch):
    reason = ("X-Error-Message", "Invalid credentials in Authorization header")
    answer_with(monkeypatch, 401, lambda _: True, [reason])
    with pytest.raises(CheckpointError, match="refused the token"):
        GPT2.from_pretrained("owner/tiny")


def test_a_blocked_download_is_not_blamed_on_the_name(hub, monkeypatch):
    answer_with(monkeypatch, 403, lambda asked: asked.path.endswith("model.safetensors"))
    with pytest.raises(CheckpointError, match=r"download of model\.safetensors failed.*403"):
        GPT2.from_pretrained("owner/tiny")


@pytest.mark.parametrize("names_faults", [True, False], ids=["hub", "mirror"])
@pytest.mark.parametrize("name", ["model.safetensors", "vocab.json"])
def test_a_download_that_fails_once_works_next_time(hub, monkeypatch, tmp_path, name, names_faults):
    hub.names_faults = names_faults
    with monkeypatch.context() as patch:
        answer_with(patch, 404, lambda asked: asked.command == "GET" and asked.path.endswith(name))
        with pytest.raises(CheckpointError) as caught:
            GPT2.from_pretrained("owner/tiny").generate("cat")
    assert GPT2.from_pretrained("owner/tiny").generate("cat")
    assert f"download of {name} failed" in str(caught.value)
    assert names_faults or not list((tmp_path / "cache").rglob(".no_exist"))


def test_a_gated_model_says_so(hub, monkeypatch):
    answer_with(monkeypatch, 401, lambda _: True, [("X-Error-Code", "GatedRepo")])
    with pytest.raises(CheckpointError, match="gated"):
        GPT2.from_pretrained("owner/tiny")


def test_the_clients_timeout_setting_applies(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.05)
    over = threading.Event()
    monkeypatch.setattr(Handler, "do_HEAD", lambda _: over.wait(5))  # less than the default timeout
    with pytest.raises(CheckpointError, match=r"cannot be reached.*timed out"):
        GPT2.from_pretrained("owner/tiny")
    over.set()


def test_only_a_models_own_name_finds_it_in_the_cache(hub):
    GPT2.from_pretrained("owner/tiny")
    with pytest.raises(CheckpointError, match="no such file or folder"):
        GPT2.from_pretrained("owner--tiny")


@pytest.mark.parametrize("revision", ["", "/main", "../refs/main"])
def test_a_revision_is_no_path(hub, revision):
    with pytest.raises(ValueError, match="revision must be a branch, tag or commit"):
        GPT2.from_pretrained("owner/tiny", revision=revision)
    assert hub.requests == []


def test_offline_mode_is_kept(hub, monkeypatch):
    set_offline(monkeypatch, True)
    with pytest.raises(CheckpointError, match="not cached"):
        GPT2.from_pretrained("owner/tiny")
    assert hub.requests == []


def test_a_random_model_needs_no_network_until_given_text(hub):
    model = GPT2.random(Config(emb_dim=8, n_heads=2, n_layers=1))
    assert model.generate_ids([[]], 2) == model.generate_ids([[50256]], 2)
    assert model.score_ids([[1, 2]])[0].tokens == ["<2>"]
    assert hub.requests == []
    with pytest.raises(CheckpointError, match=r"a random model .*tokenizer=.*community/gpt2"):
        model.generate("text")
