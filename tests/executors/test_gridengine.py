"""Grid Engine on stand-in commands."""

import re
import sys
from datetime import timedelta

import pytest

from bfsubmit import Cause, Refusal, Resources, Submitter
from bfsubmit.execution.job import Retry
from bfsubmit.executors import GridEngine, Phase
from bfsubmit.testing import script
from tests.executors.canned import Canned

ENGINE = GridEngine()


@pytest.fixture
def engine(stand_in, tmp_path):
    engine = Canned(GridEngine(), stand_in, tmp_path / "state")
    engine.says("qsub", "41")
    engine.says("qstat", listing())
    engine.says("qacct", err="error: job name not found", status=1)
    engine.says("qdel")
    return engine


def listing(*jobs):
    rows = (
        f"<job_list><JB_job_number>41</JB_job_number><JB_name>{name}</JB_name><state>{state}"
        f"</state><tasks>{''.join(tasks)}</tasks><queue_name>q@node1</queue_name></job_list>"
        for name, state, *tasks in jobs
    )
    return f"<?xml version='1.0'?>\n<job_info><job_info>{''.join(rows)}</job_info></job_info>"


def account(name, failed, **more):
    fields = {"jobname": name, "taskid": "undefined", "failed": failed, "exit_status": 0} | more
    return "\n".join(["=" * 62, *(f"{key:13}{value}   " for key, value in fields.items())])


def read(*lines):
    return ENGINE.read_script("\n#$ ".join(["#!/bin/sh", *lines]).encode())


def requests(site="", script="", engine=ENGINE, **workunit):
    """What qsub is asked for, with each source laid over the one before."""
    merged = read(script).resources.over(engine.read_flags([site]).resources)
    return " ".join(engine.requests(Resources(**workunit).over(merged)))


class TestSubmitting:
    def test_any_label_gives_a_legal_name_that_is_unique(self, engine):
        engine.rig.add(script("a", "true", label="2 runs/ä:b@c*"))
        engine.rig.add(script("b", "true", label="2 runs/ö:b@c*"))
        engine.rig.supervisor.step()
        names = {re.search(r"-N (.*?) -r n", call)[1] for call in engine.calls("qsub")}
        assert len(names) == 2
        assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9-]{,59}", name) for name in names)

    @pytest.mark.parametrize("start", ["dash", "exec"], ids=["posix_compliant", "unix_behavior"])
    def test_each_script_runs_under_its_own_interpreter(self, engine, bfabric, stand_in, start):
        stand_in("dash", 'exec /bin/sh "$@"')
        stand_in(
            "qsub",
            "cat >$NOTES/job; chmod +x $NOTES/job; echo 41.1-3:1\n"
            f"for task in 1 2 3; do (SGE_TASK_ID=$task {start} $NOTES/job); done; true",
        )
        scripts = [
            "#!/bin/bash\r\n[[ -n $BASH_VERSION ]] && exit 3\r\n",
            f"#!{sys.executable}\nraise SystemExit(4)\n",
            "#!/bin/sh\nexit 0\n",
            "exit 0\n",
        ]
        run = bfabric.add_workunit(scripts)
        Submitter(executor=ENGINE).run(run.submit_job.id)
        assert [job.status for job in run.jobs] == ["failed", "failed", "done", "failed"]
        assert "exited with status 3" in run.jobs[0].log
        assert "exited with status 4" in run.jobs[1].log
        assert 'has no "#!" line' in run.jobs[3].log

    @pytest.mark.parametrize(
        ("key", "value"), [("memory", "0"), ("memory", "lots"), ("time", "01:30")]
    )
    def test_value_that_could_be_misread_never_reaches_qsub(self, engine, bfabric, key, value):
        run = bfabric.add_workunit(["#!/bin/sh\n"], parameters={key: value})
        Submitter(executor=ENGINE).run(run.submit_job.id)
        assert run.workunit.status == "FAILED"
        assert f'"{key}" is "{value}"' in run.submit_job.log
        assert not engine.calls("qsub")

    def test_refusal_has_qsubs_own_words_and_is_not_retried(self, engine):
        words = 'Unable to run job: Job was rejected because job requests unknown queue "nope".'
        engine.says("qsub", err=words, status=1)
        engine.submit(retry=Retry(count=2))
        assert words in engine.outcome().detail
        assert len(engine.calls("qsub")) == 1

    def test_id_is_found_amid_noise(self, engine):
        engine.says("qsub", 'warning: "-pe" option has already been set 2\n41\n7 days to go')
        assert engine.submit().native_id == "41"

    def test_stopped_qmaster_defers_the_job(self, engine):
        engine.says("qsub", err="error: unable to send message to qmaster using port 1", status=1)
        engine.rig.add(script("a", "true"))
        engine.rig.until(lambda: len(engine.calls("qsub")) > 25)
        engine.says("qsub", "41")
        engine.rig.until(lambda: engine.rig["a"].live)
        engine.execute("qsub")
        assert engine.outcome().ok

    def test_job_of_a_killed_qsub_is_found_by_name(self, engine):
        engine.says("qsub", then="kill -s KILL $$")
        attempt = engine.submit()
        engine.says("qstat", listing((attempt.name, "qw")))
        engine.rig.idle(200)
        assert (attempt.native_id, len(engine.calls("qsub"))) == ("41", 1)

    def test_tasks_of_an_array_do_not_share_a_log_named_by_id(self, engine, tmp_path):
        engine.says("qsub", "41.1-2:1")
        engine.rig.add(*(script(k, f"echo {k}", stdout=f"{tmp_path}/${{JOB_ID}}.o") for k in "ab"))
        engine.rig.supervisor.step()
        for task in "12":
            engine.execute("qsub", JOB_ID="41", SGE_TASK_ID=task)
        assert [(tmp_path / f"41.{task}.o").read_text() for task in "12"] == ["a\n", "b\n"]


class TestWatching:
    def test_job_in_eqw_is_deleted_and_fails_with_the_reason(self, engine):
        attempt = engine.submit()
        reason = "error reason    1:    01/02/2027 10:00:00 [0:77]: error: can't chdir to /no/such"
        explain = f'[ "$1" != -j ] || printf "job_number:   41\\n%s\\n" "{reason}"'
        engine.says("qstat", listing((attempt.name, "Eqw")), then=explain)
        engine.rig.until(lambda: engine.calls("qdel"))
        engine.says("qstat", listing())
        engine.rig.until(lambda: attempt.outcome)
        assert engine.calls("qdel") == ["41"]
        assert attempt.outcome.cause is Cause.NOT_STARTED
        assert attempt.outcome.detail == "error: can't chdir to /no/such"

    @pytest.mark.parametrize("state", ["hqw", "hr", "t", "Rr", "s", "dr", "zz"])
    def test_live_states_are_not_final_and_an_unknown_one_is_logged_once(
        self, engine, state, caplog
    ):
        attempt = engine.submit()
        engine.says("qstat", listing((attempt.name, state)))
        engine.rig.idle(200)
        assert engine.rig["a"].live is attempt
        assert caplog.text.count(f'"{state}"') == (state == "zz")

    def test_listing_is_read_amid_noise_with_its_folded_tasks(self, engine):
        engine.rig.add(*(script(str(n), "true") for n in range(6)))
        engine.rig.supervisor.step()
        attempts = [entry.live for entry in engine.rig.run.entries.values()]
        jobs = listing((attempts[0].name, "r", "1"), (attempts[0].name, "qw", "2-4:2,5"))
        engine.says("qstat", f"Welcome <user> & co\n{jobs}\nQuota: 97% used")
        assert {
            status.id: status.phase for status in engine.rig.executor.poll(attempts).values()
        } == {
            "41.1": Phase.RUNNING,
            **dict.fromkeys(["41.2", "41.4", "41.5"], Phase.QUEUED),
        }

    @pytest.mark.parametrize(
        "answer",
        [{"err": "unable to contact qmaster", "status": 1}, {"out": ""}, {"out": listing()[:-11]}],
        ids=["failed", "empty", "cut short"],
    )
    def test_listing_that_is_not_whole_ends_no_job(self, engine, answer):
        attempt = engine.submit()
        engine.says("qstat", **answer)
        engine.rig.idle(400)
        assert engine.rig["a"].live is attempt
        assert "qstat" in engine.rig.run.trouble

    def test_old_job_with_the_same_id_is_ignored(self, engine):
        engine.says("qacct", account("older", "100 : assumedly after job"))
        engine.submit()
        engine.rig.idle(60)
        engine.execute("qsub")
        assert engine.outcome().ok

    def test_job_that_never_started_fails_though_qacct_shows_exit_0(self, engine):
        attempt = engine.submit()
        engine.says("qacct", account(attempt.name, "27  : searching requested shell"))
        engine.rig.until(lambda: attempt.outcome)
        assert attempt.outcome.cause is Cause.NOT_STARTED
        assert attempt.outcome.detail == "searching requested shell (failed 27)"

    @pytest.mark.parametrize(
        ("failed", "usage", "cause"),
        [
            ("37  : enforced limit", {"ru_wallclock": "3601s", "maxvmem": "9.000MB"}, Cause.TIME),
            ("37  : enforced limit", {"ru_wallclock": "5s", "maxvmem": "4.004GB"}, Cause.MEMORY),
            ("37  : the queue's", {"ru_wallclock": "600s", "maxvmem": "9.000MB"}, Cause.KILLED),
            ("37  : qmaster enforced h_rt, h_cpu, or h_vmem limit", {}, Cause.KILLED),
            ("44  : execd enforced h_rt limit", {}, Cause.TIME),
            ("46  : execd enforced h_vmem limit", {}, Cause.MEMORY),
            ("47  : execd enforced h_rss limit", {}, Cause.MEMORY),
            ("52  : cgroups enforced memory limit", {}, Cause.MEMORY),
            ("100 : assumedly after job", {}, Cause.KILLED),
            ("25  : rescheduling", {}, Cause.PREEMPTED),
            ("19  : before writing exit_status", {}, Cause.NODE),
            ("0", {}, Cause.LOST),
        ],
    )
    def test_killed_job_gets_its_cause_from_the_accounting(self, engine, failed, usage, cause):
        attempt = engine.submit("kill -s KILL $PPID", resources=Resources(time="1h", memory="4G"))
        engine.execute("qsub")
        engine.says("qacct", account(attempt.name, failed, **usage))
        assert engine.outcome().cause is cause

    def test_ordinary_end_needs_no_command(self, engine):
        engine.submit("exit 3")
        engine.execute("qsub")
        assert engine.outcome().exit_code == 3
        assert not engine.calls("qstat") + engine.calls("qacct")


class TestDirectives:
    @pytest.mark.parametrize(
        ("sources", "expected"),
        [
            ({"memory": "0.5G"}, "-l h_vmem=512M"),
            ({"memory": "2.5GB"}, "-l h_vmem=2560M"),
            ({"memory": "8G", "cpus": 4}, "-pe smp 4 -l h_vmem=2048M"),
            ({"memory": "1G", "engine": GridEngine(memory_resource="rss")}, "-l rss=1024M"),
            ({"time": "36:00:00"}, "-l h_rt=129600"),
            ({"script": "-l mem_free=1g"}, "-l h_vmem=954M"),
            ({"script": "-pe mpi 2-8 -l h_vmem=1G", "cpus": 4}, "-pe mpi 4 -l h_vmem=1024M"),
            ({"site": "-pe smp 2", "script": "-pe mpi 3"}, "-pe mpi 3"),
            ({"flags": ["-l arch=x -pe mpi 4"]}, "-l arch=x -pe mpi 4"),
            ({"site": "-q a", "script": "-l q=b", "queue": "c"}, "-q c"),
            ({"site": "-l a=1,b=2", "script": "-l a=3  # it's faster"}, "-l a=3 -l b=2"),
            ({"script": "-l h_rt=1::,gpu=2", "gpus": 0}, "-l h_rt=3600"),
            ({"nodelist": "a,b", "account": "p1"}, "-l hostname=a|b -A p1"),
            ({"nodelist": "a, b"}, "-l hostname=a|b"),
            ({"nodelist": "a h_rt=999", "time": "1min"}, "-l h_rt=60 -l hostname=a|h_rt=999"),
            ({"script": "-soft\n#$ -l a\n#$ -hard -l b"}, "-soft -l a -hard -l b"),
        ],
    )
    def test_each_setting_is_asked_for_once_and_the_highest_source_wins(self, sources, expected):
        assert requests(**sources) == expected

    def test_paths_and_variables_are_handed_to_the_wrapper(self):
        directives = read("-o host:~/$JOB_ID.out -j y -wd /data", "-v A=1,SECRET -V -N x -r y")
        assert directives.stdout == directives.stderr == "${HOME}/${JOB_ID}.out"
        assert (directives.directory, directives.environment) == ("/data", {"A": "1"})
        assert directives.dropped == ("-V", "-N x", "-r y")
        assert directives.resources == Resources()

    def test_directives_count_anywhere_but_a_comment_is_none(self):
        text = b"#!/bin/sh\n#$HOME is set\ndate\n#$ -l h_rt=60\n"
        assert ENGINE.read_script(text).resources == Resources(time=timedelta(minutes=1))

    @pytest.mark.parametrize(
        ("line", "complaint"),
        [
            ("-t 1-5", '"-t 1-5" cannot be used'),
            ("-sync y", '"-sync y" cannot be used'),
            ("-w v", '"-w v" cannot be used'),
            ("-l h_rt=1:30", "hours:minutes:seconds"),
            ("-l h_vmem=0", "at least 1M"),
            ("-pe smp", "needs a value"),
        ],
    )
    def test_what_cannot_be_honoured_is_refused_by_name(self, line, complaint):
        with pytest.raises(Refusal, match=complaint):
            read(line)


def test_script_cannot_have_qsub_run_a_program_on_the_submit_host():
    directives = GridEngine().read_script(b"#!/bin/sh\n#$ -jsv /tmp/program\n")
    assert (directives.resources.flags, directives.dropped) == ((), ("-jsv /tmp/program",))
