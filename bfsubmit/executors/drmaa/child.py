"""The process that holds the DRMAA session. It answers one line of JSON with another.

It runs as a script, and imports nothing of ours so that it starts quickly. What the library says
only once, a submission's ids and a job's end, is written to the workspace before it is answered.
"""

import contextlib
import ctypes
import json
import os
import select
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_LAST_CALL_SECONDS = 3
_END_FILE = "drmaa-end"

# In the order of their numbers.
_CODES = """
    SUCCESS INTERNAL_ERROR DRM_COMMUNICATION_FAILURE AUTH_FAILURE INVALID_ARGUMENT
    NO_ACTIVE_SESSION NO_MEMORY INVALID_CONTACT_STRING DEFAULT_CONTACT_STRING_ERROR
    NO_DEFAULT_CONTACT_STRING_SELECTED DRMS_INIT_FAILED ALREADY_ACTIVE_SESSION DRMS_EXIT_ERROR
    INVALID_ATTRIBUTE_FORMAT INVALID_ATTRIBUTE_VALUE CONFLICTING_ATTRIBUTE_VALUES TRY_LATER
    DENIED_BY_DRM INVALID_JOB RESUME_INCONSISTENT_STATE SUSPEND_INCONSISTENT_STATE
    HOLD_INCONSISTENT_STATE RELEASE_INCONSISTENT_STATE EXIT_TIMEOUT NO_RUSAGE NO_MORE_ELEMENTS
"""
_UNREACHED = ("DRM_COMMUNICATION_FAILURE", "NO_ACTIVE_SESSION")


class _Fault(Exception):
    def __init__(self, code: str, text: str) -> None:
        self.code, self.text = code, text


class _Library:
    """Each public method is a request."""

    _is_open = False

    def load(self, path: list[str]) -> str:
        """Returns the name of the system behind the library."""
        sys.path[:] = path
        import drmaa

        # Some libraries hand this process's environment to every job.
        for name in ("GLIBC_TUNABLES", "LD_LIBRARY_PATH", "DRMAA_LIBRARY_PATH"):
            os.environ.pop(name, None)
        self._drmaa = drmaa
        self._codes = dict(enumerate(_CODES.split()))
        # The package has one system's error numbers built in, even into its loops over lists.
        for function in vars(drmaa.wrappers).values():
            if getattr(function, "restype", None) is drmaa.errors.error_check:
                function.restype = self._check
        drmaa.wrappers.drmaa_get_next_job_id.restype = ctypes.c_int
        drmaa.helpers.attributes_iterator = self._values
        system: str = drmaa.Session.drmsInfo
        if "GridWay" in system:
            self._codes = dict(enumerate(c for c in _CODES.split() if "NO_DEFAULT" not in c))
        return system

    def open(self, contact: str | None) -> None:
        self._drmaa.Session.initialize(contact)
        self._is_open = True

    def close(self) -> None:
        if self._is_open:
            with contextlib.suppress(_Fault):
                self._drmaa.Session.exit()

    def submit(self, ids_file: str, size: int, attributes: dict[str, str | list[str]]) -> list[str]:
        helpers = self._drmaa.helpers
        with self._drmaa.JobTemplate() as template:
            for name, value in attributes.items():
                if isinstance(value, str):
                    helpers.Attribute(name).__set__(template, os.fsencode(value))
                else:
                    helpers.VectorAttribute(name).__set__(template, [*map(os.fsencode, value)])
            ids = self._bulk(template, size) if size > 1 else [self._drmaa.Session.runJob(template)]
        _note(Path(ids_file), ids, sync=True)
        return ids

    def states(self, tasks: list[tuple[str, str]]) -> list[dict[str, Any]]:
        """For each task's folder and id. An ended job is reaped, and its id may then be reused."""
        return [self._state(Path(folder, _END_FILE), job_id) for folder, job_id in tasks]

    def control(self, ids: list[str], action: str) -> list[str]:
        """Returns the ids for which it did not work."""
        failed = []
        for job_id in ids:
            try:
                self._drmaa.Session.control(job_id, action)
            except _Fault as fault:
                if fault.code in _UNREACHED:
                    raise
                failed.append(job_id)
        return failed

    def _check(self, code: int) -> None:
        if code:
            text = self._drmaa.errors.error_buffer.value.decode(errors="replace")
            raise _Fault(self._codes.get(code, f"error {code}"), text)

    def _bulk(self, template: object, size: int) -> list[str]:
        wrappers = self._drmaa.wrappers
        ids = ctypes.POINTER(wrappers.drmaa_job_ids_t)()
        self._drmaa.helpers.c(wrappers.drmaa_run_bulk_jobs, ctypes.byref(ids), template, 1, size, 1)
        return list(_items(ids, wrappers.drmaa_get_next_job_id, wrappers.drmaa_release_job_ids))

    def _values(self, values: object) -> Iterator[str]:
        wrappers = self._drmaa.wrappers
        return _items(
            values, wrappers.drmaa_get_next_attr_value, wrappers.drmaa_release_attr_values
        )

    def _state(self, end_file: Path, job_id: str) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return dict(json.loads(end_file.read_bytes()))
        # Grid Engine answers this from memory, and the next question only by a round trip.
        try:
            end = self._reap(job_id)
        except _Fault as fault:
            if fault.code in _UNREACHED:
                raise
            if (state := self._status(job_id)) not in ("done", "failed"):
                return {"state": state}
            if fault.code == "EXIT_TIMEOUT":
                return {"state": "undetermined"}  # it has ended just now
            end = {"state": "ended"}
        _note(end_file, end, sync=False)
        return end

    def _status(self, job_id: str) -> str:
        try:
            return str(self._drmaa.Session.jobStatus(job_id))
        except _Fault as fault:
            if fault.code != "INVALID_JOB":
                raise
            return "gone"

    def _reap(self, job_id: str) -> dict[str, Any]:
        try:
            info = self._drmaa.Session.wait(job_id, self._drmaa.Session.TIMEOUT_NO_WAIT)
        except _Fault as fault:
            if fault.code != "NO_RUSAGE":
                raise
            return {"state": "ended"}
        except ValueError:
            return {"state": "ended"}  # the package cannot parse some libraries' usage figures
        return {
            "state": "ended",
            "aborted": info.wasAborted,
            "signal": (info.terminatedSignal or "a signal") if info.hasSignal else "",
            "usage": info.resourceUsage,
        }


def _items(
    items: object, get_next: Callable[..., int], release: Callable[..., None]
) -> Iterator[str]:
    if items:
        buffer = ctypes.create_string_buffer(1024)
        while not get_next(items, buffer, len(buffer)):
            yield buffer.value.decode(errors="replace")
        release(items)


def _note(path: Path, value: object, *, sync: bool) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    # The answer still carries the value if the disk is full or the folder is gone.
    with contextlib.suppress(OSError):
        with draft.open("w") as file:
            json.dump(value, file)
            file.flush()
            if sync:
                os.fsync(file)
        draft.replace(path)


def _follow_parent(requests: int) -> None:
    """End this process soon after the parent, even inside a call that never returns."""
    hang_up = select.poll()
    hang_up.register(requests, select.POLLHUP)
    hang_up.poll()
    threading.Event().wait(_LAST_CALL_SECONDS)
    os._exit(1)


def _serve() -> None:
    requests, answers = os.dup(0), os.dup(1)
    # Libraries print their warnings.
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    threading.Thread(target=_follow_parent, args=[requests], daemon=True).start()
    library = _Library()
    with (
        contextlib.suppress(OSError),
        open(requests, closefd=False) as lines,
        open(answers, "w") as out,
    ):
        for line in lines:
            name, *arguments = json.loads(line)
            try:
                answer = {"value": getattr(library, name)(*arguments)}
            except _Fault as fault:
                answer = {"code": fault.code, "text": fault.text}
            except Exception as error:
                answer = {"code": type(error).__name__, "text": str(error)}
            print(json.dumps(answer), file=out, flush=True)
    library.close()
    # A library's own threads may hold up an orderly exit.
    os._exit(0)


if __name__ == "__main__":
    _serve()
