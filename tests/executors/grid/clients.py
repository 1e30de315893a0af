"""Stands in for the gLite, LCG and DIRAC clients: `clients.py FOLDER COMMAND ARGUMENT...`.

HTCondor's ClassAd parser reads each JDL. A job runs in FOLDER/jobs/N with nothing but its input
sandbox. One whose JDL says "nowhere" stays queued.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

folder, command, *arguments = sys.argv[1:]
JOBS = Path(folder, "jobs")
DIRAC, LCG = command.startswith("dirac"), command.startswith("edg")
PREFIX = "" if DIRAC else "https://localhost:9000/"
STATES = {  # gLite's and DIRAC's words
    "queued": ("Scheduled", "Waiting"),
    "running": ("Running", "Running"),
    "0": ("Done(Success)" if LCG else "Done (Success)", "Done"),
    "1": ("Done (Exit Code !=0)", "Failed"),
    "cancelled": ("Cancelled", "Killed"),
    "aborted": ("Aborted", "Failed"),
    "cleared": ("Cleared", "Done"),
}


def submit():
    import classad2

    text = Path(arguments[-1]).read_text()
    ad = classad2.ClassAd(text)
    assert Path(os.environ["X509_USER_PROXY"]).is_file()
    if not DIRAC:
        assert (ad["RetryCount"], ad["ShallowRetryCount"]) == (0, 0)
        assert "--noint" in arguments if LCG else "-a" in arguments
    JOBS.mkdir(exist_ok=True)
    job = JOBS / str(int.from_bytes(os.urandom(4), "big"))
    (job / "run").mkdir(parents=True)
    (job / "jdl").write_text(text)
    (job / "outputs").write_text(" ".join(ad["OutputSandbox"]))
    for path in ad["InputSandbox"]:
        shutil.copy(path, job / "run")
    set_state(job, "queued" if "nowhere" in text else "running")
    if "nowhere" not in text:
        line = '"./$0" >"$1" 2>"$2"; echo $? >../state.new; mv ../state.new ../state'
        argv = ["sh", "-c", line, ad["Executable"], ad["StdOutput"], ad["StdError"]]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        clean = {"PATH": "/usr/bin:/bin"}
        process = subprocess.Popen(argv, cwd=job / "run", env=clean, process_group=0, **quiet)
        (job / "pid").write_text(str(process.pid))
    if DIRAC:
        print(f"JobID = {job.name}")
    else:
        print("\nConnecting to the service https://localhost:7443/glite_wms_wmproxy_server\n")
        print(f"Your job identifier is:\n\n{' - ' if LCG else ''}{PREFIX}{job.name}\n\n=====")


def set_state(job, state):
    with tempfile.NamedTemporaryFile("w", dir=job, delete=False) as file:
        file.write(state)
    os.replace(file.name, job / "state")


def named_jobs():
    ids = (word.removeprefix(PREFIX) for word in arguments)
    return [JOBS / job_id for job_id in ids if job_id.isdecimal()]


def status():
    for job in named_jobs():
        if not job.exists():
            if not DIRAC:
                print(f"Unable to retrieve the status for: {PREFIX}{job.name}", file=sys.stderr)
                print("edg_wll_JobStatus: no matching jobs found", file=sys.stderr)
            continue
        key, _, reason = (job / "state").read_text().strip().partition(" ")
        state = STATES.get(key, (key, key))[DIRAC]
        if DIRAC:
            print(f"JobID={job.name} MinorStatus={reason}; Site=LCG.Test.ch; Status={state};")
        else:
            print(f"\nStatus info for the Job : {PREFIX}{job.name}\nCurrent Status:     {state} ")
            print(f"Status Reason:      {reason}\nDestination:        ce.test:8443/cream-pbs-short")


def output():
    (job,) = named_jobs()
    target = Path(arguments[arguments.index("--Dir" if DIRAC else "--dir") + 1])
    if "--nosubdir" not in arguments:
        target /= job.name if DIRAC else f"user_{job.name}"
    if DIRAC and target.exists():
        return
    if (job / "state").read_text().strip() not in ("0", "1"):
        sys.exit("ERROR The output cannot be retrieved")
    target.mkdir(exist_ok=True)
    for name in (job / "outputs").read_text().split():
        shutil.copy(job / "run" / name, target, follow_symlinks=False)
    if not DIRAC:
        set_state(job, "cleared")


def cancel():
    for job in named_jobs():
        # As a batch system does: at once, and only the job's process group.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            os.killpg(int((job / "pid").read_text()), signal.SIGKILL)
        set_state(job, "cancelled")


verb = command.rpartition("-")[2].replace("kill", "cancel")
if (fault := Path(folder, f"{verb}.fault")).exists():
    print(fault.read_text(), file=sys.stderr)
    sys.exit(2 if DIRAC else 1)
{"submit": submit, "status": status, "output": output, "cancel": cancel}[verb]()
