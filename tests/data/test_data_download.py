import hashlib
import io
import random
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from data_support import config, picture, pictures, rarred, sizes, write, zipped

from domainclip.commands import main
from domainclip.data import transfer
from domainclip.data.archives import unpack
from domainclip.data.download import KAGGLE, Source, create_once, download_into, fetch_file
from domainclip.data.splits import load_split
from domainclip.errors import DomainClipError
from domainclip.registry import DATASETS

RSSCN7 = DATASETS.get("RSSCN7")
COMPLETE = zipped(pictures(RSSCN7.classes, 2))
LARGE = random.Random(0).randbytes(700_000)


@pytest.fixture
def server(monkeypatch):
    """`server.offer(content, name)` gives a link to the content. The name says how the server behaves.

    `cut` sends 100,000 bytes at a time, `busy` answers two requests with 503, `whole` breaks off once and knows no
    ranges, and `stuck` never gets past the first 100,000 bytes while `server.stuck` is set.
    """
    files, requests, starts, stuck = {}, [], [], threading.Event()
    stuck.set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            kind, attempt = self.path.strip("/0123456789"), requests.count(self.path)
            content = files.get(self.path)
            start = 0 if kind == "whole" else int(self.headers.get("Range", "0").strip("bytes=-"))
            starts.append(start)
            if content is None or (kind == "busy" and attempt < 3) or (start and start >= len(content)):
                self.send_error(404 if content is None else 416 if start else 503)
                return
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            breaks_off = kind == "cut" or (kind == "whole" and attempt == 1)
            end = 100_000 if kind == "stuck" and stuck.is_set() else start + 100_000 if breaks_off else None
            self.wfile.write(content[start:end])

    def offer(content, name="file"):
        files[path := f"/{name}{len(files)}"] = content
        return url + path

    monkeypatch.setattr(transfer, "PAUSES", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        url = f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=(0.005,)).start()
        yield SimpleNamespace(offer=offer, requests=requests, starts=starts, stuck=stuck, missing=f"{url}/missing")
        http.shutdown()


def contents(folder):
    return [path.name for path in folder.iterdir() if path.suffix != ".lock"]


def real_layout(dataset):
    """A tiny archive laid out like the one that the data set's makers publish."""
    classes, name = dataset.classes, dataset.__name__
    if name == "MLRSNet":
        return {
            f"MLRSNet-ed8afc6/Images/{c}.rar": rarred({f"{c}_{n}.jpg": picture(c + n) for n in "12"}) for c in classes
        }
    if name == "RSICD":
        return {f"RSICD_images/{c}_{n}.jpg".lower(): picture(c + n) for c in classes for n in "12"}
    if name == "CCBTM":
        folders = [f"Data/{'' if c == 'Normal' else 'Tumor/'}{c}/{c[0].upper()}" for c in classes]
        return {f"{folder}_{n}.jpg": picture(folder + n) for folder in folders for n in "12"}
    if name == "BTMRI":
        return pictures([f"{part}/{c}" for part in ("Training", "Testing") for c in classes], 1)
    top = {
        "EuroSAT": "EuroSAT_RGB",
        "UCM": "UCMerced_LandUse/Images",
        "WHURS19": "WHU-RS19",
        "AID": "AID",
        "NWPU": "NWPU-RESISC45",
        "PatternNet": "PatternNet/images",
        "RSSCN7": "RSSCN7-6d77849",
        "CHMNIST": "Kather_texture_2016_image_tiles_5000",
    }[name]
    return pictures([f"{top}/{c}" for c in classes], 2, "tif" if name in ("UCM", "CHMNIST") else "jpg")


@pytest.mark.parametrize(
    "dataset", [cls for cls in DATASETS if cls.sources and cls.__module__.startswith("domainclip.datasets")]
)
def test_each_data_set_is_downloaded_once_on_first_use(dataset, server, tmp_path, monkeypatch):
    archive = zipped(real_layout(dataset))
    source = Source(server.offer(archive), f"md5:{hashlib.md5(archive).hexdigest()}")
    monkeypatch.setattr(dataset, "sources", [source])
    if dataset.annotations:
        lists = {f"txtclasses_rsicd/{c}.txt": f"{c}_1.jpg\n{c}_2.jpg\n".lower().encode() for c in dataset.classes}
        monkeypatch.setattr(dataset, "annotations", Source(server.offer(rarred(lists))))
    cfg = config(NAME=dataset.__name__, ROOT=tmp_path)
    split = load_split(cfg)
    assert sizes(split) == (len(dataset.classes), 0, len(dataset.classes))
    assert all(split.labels[label].lower() in path.lower() for path, label in split.test)
    assert load_split(cfg) == split
    assert len(server.requests) == 1 + bool(dataset.annotations)


def test_the_next_mirror_is_tried_and_failed_ones_leave_nothing(server, tmp_path):
    wrong = zipped({"wrong.jpg": b"wrong"})
    mirrors = [
        Source(server.missing),
        Source(server.offer(wrong), "sha256:" + "0" * 64),
        Source(server.offer(LARGE, "stuck")),
        Source(server.offer(b"<html>Quota exceeded</html>")),
        Source(server.offer(b"")),
        Source(server.offer(zipped({"first.jpg": b"fine", "wrong.jpg": b"bad"}).replace(b"bad", b"BAD"))),
        Source(server.offer(zipped({"right.jpg": b"right"}))),
    ]
    create_once(tmp_path / "new", lambda folder: download_into(folder / "images", mirrors))
    assert contents(tmp_path) == ["new"]
    assert [path.name for path in (tmp_path / "new").rglob("*") if path.is_file()] == ["right.jpg"]


def test_the_command_names_link_and_folder_and_goes_on(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DATA", str(tmp_path))
    monkeypatch.setattr(DATASETS.get("UCM"), "sources", [Source(server.missing)])
    monkeypatch.setattr(RSSCN7, "sources", [Source(server.offer(COMPLETE))])
    with pytest.raises(SystemExit) as caught:
        main(["download", "ucm", "rsscn7"])
    assert f"Download {server.missing} by hand and unpack it into {tmp_path / 'ucm'}" in str(caught.value)
    assert f"RSSCN7: 14 images in {tmp_path / 'rsscn7'}" in capsys.readouterr().out
    assert contents(tmp_path) == ["rsscn7"]


def test_runs_share_one_download_after_a_killed_one(server, tmp_path, monkeypatch):
    monkeypatch.setattr(RSSCN7, "sources", [Source(server.offer(COMPLETE))])
    write(tmp_path, {".rsscn7.partial/images/files/aGrass/half.jpg": b"half"})
    (tmp_path / "rsscn7").mkdir()
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(load_split, [config(NAME="RSSCN7", ROOT=tmp_path)] * 2)
    assert first == second
    assert (sizes(first), len(server.requests), contents(tmp_path)) == ((7, 0, 7), 1, ["rsscn7"])


def test_fetch_file(server, tmp_path):
    url, target = server.offer(b"weights"), tmp_path / "models" / "encoder.pth"
    with pytest.raises(DomainClipError, match=f"(?s){url}.*does not match.*save it as {target}"):
        fetch_file(url, "md5:" + "0" * 32, target)
    assert not contents(target.parent)
    fetch_file(url, f"sha256:{hashlib.sha256(b'weights').hexdigest()}", target)
    assert target.read_bytes() == b"weights"


@pytest.mark.parametrize("kind", ["cut", "busy", "whole"])
def test_a_download_survives_a_bad_connection(server, tmp_path, kind):
    fetch_file(server.offer(LARGE, kind), f"md5:{hashlib.md5(LARGE).hexdigest()}", tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == LARGE
    assert contents(tmp_path) == ["file"]
    assert (server.starts[-1] > 500_000) == (kind == "cut")


def test_a_missing_file_is_asked_for_once(server, tmp_path):
    with pytest.raises(DomainClipError, match="404"):
        fetch_file(server.missing, None, tmp_path / "file")
    assert len(server.requests) == 1


@pytest.mark.parametrize("has_checksum", [True, False])
def test_the_next_run_resumes_a_download_that_can_be_checked(server, tmp_path, monkeypatch, has_checksum):
    archive = zipped(pictures(RSSCN7.classes, 2) | {"notes.bin": LARGE})
    checksum = f"sha256:{hashlib.sha256(archive).hexdigest()}" if has_checksum else None
    monkeypatch.setattr(RSSCN7, "sources", [Source(server.offer(archive, "stuck"), checksum)])
    with pytest.raises(DomainClipError, match="No download worked"):
        load_split(config(NAME="RSSCN7", ROOT=tmp_path))
    server.stuck.clear()
    assert sizes(load_split(config(NAME="RSSCN7", ROOT=tmp_path))) == (7, 0, 7)
    assert (server.starts[-1] > 0, contents(tmp_path)) == (has_checksum, ["rsscn7"])


def test_drive_and_kaggle_links_go_to_their_clients(tmp_path, monkeypatch):
    def from_drive(url, output, **options):
        Path(output).write_bytes(zipped({url[-3:]: b"image"}))

    def from_kaggle(handle, output_dir):
        return str(write(tmp_path / "mount" if "mounted" in handle else Path(output_dir), {handle: b"image"}))

    monkeypatch.setitem(sys.modules, "gdown", SimpleNamespace(download=from_drive))
    monkeypatch.setitem(sys.modules, "kagglehub", SimpleNamespace(dataset_download=from_kaggle))
    download_into(tmp_path / "drive", [Source("https://drive.google.com/uc?id=abc")])
    download_into(tmp_path / "kaggle", [Source(f"{KAGGLE}owner/name")])
    download_into(tmp_path / "notebook", [Source(f"{KAGGLE}owner/mounted")])
    assert (tmp_path / "notebook/owner/mounted").exists()
    assert (tmp_path / "drive/files/abc").exists()
    assert (tmp_path / "kaggle/owner/name").exists()

    monkeypatch.setitem(sys.modules, "kagglehub", None)
    with pytest.raises(DomainClipError, match=r"domainclip\[kaggle\]"):
        download_into(tmp_path / "none", [Source(f"{KAGGLE}owner/name")])


def test_unpacking_stays_in_its_folder(tmp_path):
    write(tmp_path, {"a.zip": zipped({"../up": b"x"}), "a.rar": rarred({"../up": b"x"})})
    unpack(tmp_path / "a.zip", tmp_path / "out")
    with pytest.raises(DomainClipError, match="leads out of its folder"):
        unpack(tmp_path / "a.rar", tmp_path / "out")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, ".."
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("link/up"), io.BytesIO())
    unpack(tmp_path / "a.tar", tmp_path / "out")
    assert not (tmp_path / "up").exists()
