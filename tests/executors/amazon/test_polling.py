"""Watching jobs costs requests by the page. `python -m tests.benchmarks amazon` has 1,000."""

from collections import Counter
from datetime import timedelta

from bfsubmit.testing import script


def test_requests_do_not_grow_with_the_jobs(cloud, either, rig_of):
    def requests_in_a_round():
        with cloud.counting() as calls:
            rig.clock.sleep(1000)
            rig.supervisor.step()
        return Counter(call.action for call in calls)

    def add(numbers):
        rig.add(*(script(str(number), "true") for number in numbers))
        rig.supervisor.step()

    rig = rig_of(either(max_running=100, poll_interval=timedelta(seconds=30)))
    add([0])
    for_one = requests_in_a_round()
    assert (for_one["LIST"], for_one.total()) == (1, 2)

    add(range(1, 30))
    assert requests_in_a_round() == for_one
    rig.restart()
    assert requests_in_a_round() == for_one + Counter(LIST=1)

    for entry in rig.run.live.values():
        cloud.claim(entry.live)
    for job in cloud.jobs():
        job.status = "RUNNING"
    assert requests_in_a_round()["GET"] == 30  # each start is read once
    assert requests_in_a_round() == for_one
