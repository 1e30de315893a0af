import functools
import http.server
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from bfsubmit.workflow.inputs import read_inputs
from tests.workflow import documents

EXAMPLES = Path(__file__).parents[2] / "examples"


class Lab:
    """A site with the word count example, whose storage is a folder."""

    def __init__(self, root, configure):
        self.root = shutil.copytree(EXAMPLES / "word_count", root)
        self.store = root / "storage"
        self.server = root / "server"
        self.files = (root / "workflow.xml", root / "inputs.xml")
        self._configure = configure
        self.configure()

    def configure(self, executor='name = "local"', storage=None, more=""):
        storage = storage or f'storage = "disk"\nlfn_base = "{self.store}"'
        self._configure(
            f'[executor]\n{executor}\n[workflow]\ndocument_root = "{self.root}/www"\n'
            f'server_dir = "{self.server}"\n{storage}\n{more}'
        )

    def grid_conf(self, text):
        (self.server / "conf").mkdir(parents=True, exist_ok=True)
        (self.server / "conf/grid.conf").write_text(text)

    def tool(self, name, script, *parts):
        (self.store / f"bin/{name}.sh").write_text(f"#!/bin/sh\n{script}\n")
        (self.root / f"{name}.xml").write_bytes(documents.descriptor(*parts, name=f"{name}.sh"))

    def write(self, *parts, **sources):
        self.files[0].write_bytes(documents.workflow(*parts))
        self.files[1].write_bytes(documents.inputs(**sources))

    @property
    def folders(self):
        return list(self.root.glob("www/workflows/workflow-*"))

    @property
    def folder(self):
        (folder,) = self.folders
        return folder

    def results(self, sink):
        names = read_inputs((self.folder / "results.xml").read_bytes())[sink]
        return [(self.store / name.lstrip("/")).read_text() for name in names]

    def gated(self):
        """Two stages. Each job notes its start, then waits for its gate and reads its status."""
        self.gates = self.root / "gates"
        self.gates.mkdir()
        for stage, source in (("first", documents.word), ("second", documents.file)):
            self.tool(
                stage,
                f"cd {self.gates}; echo {stage}-$1 >>starts; echo $$ >{stage}-$1.pid\n"
                f"for i in $(seq 2000); do [ -s {stage}-$1 ] && break; sleep 0.05; done\n"
                f'echo {stage} of $1; exit "$(cat {stage}-$1)"',
                source("x"),
                documents.output("/r/$na1" if stage == "first" else "/r/$na1.2", ">"),
            )
        return (documents.gasw("first"), documents.gasw("second"), "xs -> first:x")

    def open(self, *gates, status=0):
        for gate in gates:
            (self.gates / gate).write_text(str(status))

    @property
    def starts(self):
        file = self.gates / "starts"
        return sorted(file.read_text().split()) if file.exists() else []

    def is_running(self, gate):
        stat = Path(f"/proc/{(self.gates / f'{gate}.pid').read_text().strip()}/stat")
        try:
            return " Z " not in stat.read_text()
        except OSError:
            return False


RANKINGS = ["cell 4\ndivides 2\n", "stars 3\nare 2\n"]
CHAIN = ("first:out -> second:x", "second:out -> end")


@pytest.fixture
def lab(tmp_path, configure):
    return Lab(tmp_path / "lab", configure)


@pytest.fixture
def web(tmp_path):
    """Serves `folder` on loopback, and notes the `paths` that were asked for."""
    site = SimpleNamespace(folder=tmp_path / "web", paths=[])
    site.folder.mkdir()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            site.paths.append(self.path)

    handler = functools.partial(Handler, directory=site.folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        site.url = f"http://127.0.0.1:{server.server_port}"
        yield site
        server.shutdown()
