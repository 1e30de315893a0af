import contextlib

OK = "#!/bin/sh\n"


def statuses(run):
    """Of the workunit's jobs, its first SUBMIT job, and itself."""
    return [job.status for job in run.jobs], run.submit_job.status, run.workunit.status


def finish_all(executor):
    for task in executor.tasks:
        task.finish()


class _Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_after(clock, seconds):
    """The block must still be at work then."""

    def kill():
        raise _Killed

    clock.after(seconds, kill)
    with contextlib.suppress(_Killed):
        yield
        raise AssertionError("It ended before it was killed.")
