import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from popfield.base.errors import DataError
from popfield.datasets import mitdb

FILES = {"100.hea": b"header", "100.dat": b"signal", "100.atr": b"beats", "extras/notes.htm": b"unwanted"}


@pytest.fixture
def serve(monkeypatch):
    """Starts a loopback server on a folder; the result has its `url` and the paths `asked` of it."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    asked, servers = [], []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

        def log_error(self, *_):
            pass

    def start(folder):
        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,)).start()
        return SimpleNamespace(url=f"http://127.0.0.1:{servers[-1].server_port}", asked=asked, folder=folder)

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def mirror(serve, tmp_path, monkeypatch):
    (tmp_path / "site/extras").mkdir(parents=True)
    listing = "".join(f"{hashlib.sha256(body).hexdigest()} {name}\n" for name, body in FILES.items()).encode()
    for name, body in (FILES | {mitdb.LISTING: listing}).items():
        (tmp_path / "site" / name).write_bytes(body)
    monkeypatch.setattr(mitdb, "LISTING_SHA256", hashlib.sha256(listing).hexdigest())
    return serve(tmp_path / "site")


def test_records_are_fetched_once_and_a_damaged_copy_again(mirror, tmp_path):
    folder = mitdb.fetch_mitdb(tmp_path / "cache", url=mirror.url)
    assert {path.name for path in folder.iterdir()} == {"100.hea", "100.dat", "100.atr", mitdb.LISTING}
    mirror.asked.clear()
    (folder / "100.dat").write_bytes(b"sig")
    mitdb.fetch_mitdb(folder, url=mirror.url)
    assert mirror.asked == ["/100.dat"]
    assert (folder / "100.dat").read_bytes() == b"signal"


@pytest.mark.parametrize("name", ["100.dat", mitdb.LISTING])
def test_a_changed_file_is_refused_and_not_kept(mirror, tmp_path, name):
    (mirror.folder / name).write_bytes(b"something else")
    with pytest.raises(DataError, match=r"SHA256 hash.*does not match"):
        mitdb.fetch_mitdb(tmp_path / "cache", url=mirror.url)
    assert not (tmp_path / "cache" / name).exists()


def test_a_missing_file_says_what_to_do(mirror, tmp_path):
    (mirror.folder / "100.atr").unlink()
    with pytest.raises(DataError, match=r"404.*--data"):
        mitdb.fetch_mitdb(tmp_path / "cache", url=mirror.url)


def test_the_pinned_checksums_are_those_of_the_real_database(serve, shared, tmp_path):
    folder = mitdb.fetch_mitdb(tmp_path, url=serve(shared / "mitdb").url)
    assert len(list(folder.glob("*.dat"))) == 48
