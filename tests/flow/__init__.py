OK = "#!/bin/sh\n"


def statuses(run):
    """Of the workunit's jobs, its first SUBMIT job, and itself."""
    return [job.status for job in run.jobs], run.submit_job.status, run.workunit.status
