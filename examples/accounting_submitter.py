"""Charges each job to its project's Slurm account, and sends one mail when a run fails.

The accounts must exist. Unless Slurm enforces associations, it charges the default account in
place of one that it does not know.
"""

import smtplib
from email.message import EmailMessage

import attrs

from bfsubmit import Job, Report, Submitter, Workunit
from bfsubmit.executors import Slurm

SPONSORED = {1000: "teaching"}
"""The projects that do not pay from their own account, which is p<id>."""


class AccountingSubmitter(Submitter):
    executor = Slurm()
    mail_server = ("localhost", 25)
    mail_to = "bfabric-admin@example.org"

    def adjust(self, workunit: Workunit, job: Job) -> Job:
        """This has the last word, so no script can charge another project."""
        account = SPONSORED.get(workunit.container.id, f"p{workunit.container.id}")
        return attrs.evolve(job, resources=attrs.evolve(job.resources, account=account))

    def on_run_end(self, workunit: Workunit, report: Report) -> None:
        if report.ok:
            return
        mail = EmailMessage()
        mail["From"] = mail["To"] = self.mail_to
        mail["Subject"] = f"Workunit {workunit.id} of project {workunit.container.id} failed"
        failures = [result.message for result in report.results if not result.ok]
        mail.set_content("\n".join(dict.fromkeys([report.message, *failures[:20]])))
        with smtplib.SMTP(*self.mail_server, timeout=10) as server:
            server.send_message(mail)


if __name__ == "__main__":
    AccountingSubmitter.main()
