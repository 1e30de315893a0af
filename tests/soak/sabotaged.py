"""`bfsubmit` without the claim and the look-up by name, to show that the soak can fail."""

from bfsubmit import Submitter
from bfsubmit.execution import wrapper
from bfsubmit.execution.tracker import Tracker
from bfsubmit.execution.workspace import Record, Workspace

claiming, weigh = wrapper._wrapper(), Tracker._weigh
wrapper._wrapper = lambda: claiming.replace(b"set -C && ", b"")
Workspace.withdraw = lambda _, attempts: dict.fromkeys(attempts, Record(withdrawn=True))


def blind(tracker, ids, statuses, records, hopeless):
    unconfirmed = {i for i in ids if not tracker.tracked[i].attempt.accepted}
    statuses = {i: status for i, status in statuses.items() if i not in unconfirmed}
    weigh(tracker, ids, statuses, records | Workspace.withdraw(None, unconfirmed), hopeless)


Tracker._weigh = blind
Submitter.main()
