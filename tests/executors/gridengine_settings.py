"""Passing changes to a real Grid Engine's configuration."""

import contextlib
import re


@contextlib.contextmanager
def one_job_a_user(cluster, folder):
    def limit(count):
        settings = cluster.run("qconf", "-sconf")
        (folder / "global").write_text(re.sub(r"max_u_jobs.*", f"max_u_jobs {count}", settings))
        cluster.run("qconf", "-Mconf", folder / "global")

    limit(1)
    try:
        yield
    finally:
        limit(0)
