"""Configuration, directives and parameters, as they reach a job or refuse it."""

import attrs
import pytest

from bfsubmit import Config, Parameter, Resources, Submitter
from bfsubmit.executors import GridEngine, Local
from bfsubmit.flow.planning import Planner, origins
from tests.flow import OK, statuses


class Lab(Submitter):
    executor = GridEngine(work_dir="/cluster")
    parameters = (
        Parameter("queue", choices=("short", "long"), default="short"),
        Parameter("memory", default="1G"),
        Parameter("genome", default="hg38"),
    )


@pytest.fixture
def plan(bfabric, configure):
    def make(toml="", text=OK, kind=Lab, executor=None, **fields):
        configure(toml)
        workunit = bfabric.client.workunit(bfabric.add_workunit([text], **fields).workunit.id)
        return Planner(kind().site(), Config.load(), workunit, executor).plan()

    return make


def test_order_is_default_site_application_script_workunit(plan):
    toml = """
    resources = {memory = "2G", time = "1h", cpus = 2, gpus = 1, account = "p{container.id}"}
    application."lab APP".resources = {time = "2h", cpus = 3, gpus = 2, flags = "-P x{workunit.id}"}
    """
    made = plan(toml, OK + "#$ -pe smp 4 -l gpu=3\n", parameters={"gpus": "4", "memroy": "9G"})
    (job,) = made.jobs
    flags = [f"-P x{made.workunit.id}", "-pe smp 4"]
    assert job.resources == Resources(
        queue="short", memory="2G", time="2h", cpus=4, gpus=4, account="p100", flags=flags
    )
    assert origins(made.layers[job.key])["cpus"] == "the script"
    assert made.remarks == ['Ignored: unknown parameter "memroy" (did you mean "memory"?).']
    assert made.workunit.parameters["genome"] == "hg38"


def test_modules_and_containers_are_set_for_each_application(plan):
    toml = """
    job = {environment = {A = "site", B = "site"}, setup = "module load R", interpreter = "bash"}
    application.Imaging.job = {environment = {B = "own"}, launcher = ["apptainer", "exec", "a.sif"]}
    """
    (job,) = plan(toml, "echo no first line", application="Imaging").jobs
    assert (job.environment["A"], job.environment["B"]) == ("site", "own")
    assert (job.setup, job.launcher[0], job.argv[:2]) == (
        ("module load R",),
        "apptainer",
        ("bash", "./job.sh"),
    )
    assert plan(toml).jobs[0].launcher == ()


class Choosy(Lab):
    def choose_executor(self, workunit):
        return Local(work_dir="/hook")


SITE = '[executor]\nname = "local"\nmax_running = 7\n'
OWN = '[application."Lab app".executor]\n'


@pytest.mark.parametrize(
    ("toml", "kind", "name", "expected"),
    [
        (SITE, Submitter, None, {"name": "local", "max_running": 7}),
        (SITE, Lab, None, {"name": "gridengine", "max_running": None}),
        ("executor.max_running = 5", Lab, None, {"work_dir": "/cluster", "max_running": 5}),
        (OWN + 'work_dir = "/own"', Lab, None, {"name": "gridengine", "work_dir": "/own"}),
        (SITE + OWN + 'name = "local"', Lab, None, {"name": "local", "max_running": 7}),
        (OWN + 'name = "gridengine"', Choosy, None, {"name": "local", "work_dir": "/hook"}),
        (SITE, Choosy, "gridengine", {"name": "gridengine", "work_dir": "/cluster"}),
    ],
)
def test_choice_of_executor(plan, toml, kind, name, expected):
    executor = plan(toml, kind=kind, executor=name).executor
    assert {key: getattr(executor, key) for key in expected} == expected


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"time": "90"}, 'Parameter "time" is "90": give a unit'),
        ({"queue": "x; touch pwned"}, 'Parameter "queue" is "x; touch pwned": choose one of'),
        ({"nodelist": "-V"}, 'Parameter "nodelist" is "-V": give names of nodes'),
        ({"genome": "--help"}, 'Parameter "genome" is "--help"'),
        ({"memory": "64G"}, "is over this site's limit: ask for at most 32 GiB"),
    ],
)
def test_bad_parameter_runs_nothing_and_offers_resubmit(
    bfabric, submit, fake_executor, configure, parameters, words
):
    configure('limits.memory = "32G"')
    run = bfabric.add_workunit([OK, OK], parameters=parameters, jobs_per_executable=0)
    exit_ = submit(run, Lab)
    assert (exit_.status, fake_executor.jobs) == (1, [])
    assert statuses(run) == (["failed", "failed"], "failed", "FAILED")
    assert all(words in text for text in (exit_.message, run.submit_job.log, run.jobs[0].log))


def test_script_over_the_limit_is_refused_alone(plan):
    (job,) = plan("limits.cpus = 8", OK + "#$ -pe smp 16\n").jobs
    assert job.refusal.startswith("The cpus setting of 16, from the script, is over")


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("", "No executor is chosen"),
        ("[executor]\nname = 'slrum'", 'did you mean "slurm"'),
        ("[executor]\nname = 'local'\nworkdir = '/x'", 'unknown key "workdir"'),
        ("[executor]\nname = 'local'\nwork_dir = 'x'", "give an absolute path"),
        ("[retry]\ncuont = 1", 'unknown key "cuont"'),
        ("[retry", "not valid TOML"),
        (
            "executor.name = 'local'\nresources.account = '{project}'",
            'unknown placeholder "project"',
        ),
    ],
)
def test_broken_configuration_is_one_line_in_bfabric(bfabric, configure, toml, words):
    configure(toml)
    run = bfabric.add_workunit([OK])
    exit_ = Submitter().run(run.submit_job.id)
    assert (exit_.status, statuses(run)) == (2, (["failed"], "failed", "FAILED"))
    assert words in exit_.message
    assert exit_.message in run.submit_job.log


def test_unusable_state_folder_is_reported_in_bfabric(bfabric, monkeypatch):
    monkeypatch.setenv("BFSUBMIT_STATE_DIR", "/dev/null/state")
    run = bfabric.add_workunit([OK])
    assert Submitter().run(run.submit_job.id).status == 2
    assert "The state folder cannot be used" in run.submit_job.log


def test_broken_configuration_does_not_fail_a_run_that_is_under_way(bfabric, configure):
    configure("[retry")
    run = bfabric.add_workunit([OK])
    run.submit_job.status = "running"
    assert (Submitter().run(run.submit_job.id).status, run.submit_job.status) == (2, "running")


def test_unreadable_configuration_never_guesses_the_server(bfabric, configure, bfsubmit_home):
    configure('[bfabric\nenvironment = "TEST"')
    with (bfsubmit_home / ".bfabricpy.yml").open("a") as file:
        file.write("TEST: {base_url: 'http://127.0.0.1:9/bfabric', login: a, password: b}\n")
    assert Submitter().run(bfabric.add_workunit([OK]).submit_job.id).status == 2
    assert bfabric.requests == []


def test_job_that_met_wrong_credentials_is_taken_up_once_they_are_mended(bfabric, make_submitter):
    run = bfabric.add_workunit([OK])
    wrong = type(bfabric.client)(attrs.evolve(bfabric.credentials, password="mistyped-password"))
    exit_ = make_submitter(client=wrong).run(run.submit_job.id)
    assert (exit_.status, statuses(run)) == (2, (["new"], "new", "PENDING"))
    assert exit_.message.startswith('B-Fabric refuses the login "labuser"')
    make_submitter().watch(until_idle=True)
    assert run.workunit.status == "AVAILABLE"


def test_broken_configuration_waits_for_a_late_row(bfabric, submit, configure, fake_clock):
    configure("nonsense = 1")
    job, table = bfabric.add_workunit([OK]).submit_job, bfabric.database.tables["externaljob"]
    del table[job.id]
    fake_clock.after(1, lambda: table.update({job.id: job}))
    assert (submit(job).status, job.status) == (2, "failed")


def test_retry_grows_only_to_the_lower_of_its_two_ceilings(plan):
    (job,) = plan(
        'limits = {memory = "256G", time = "1h"}\nretry = {max_memory = "8G", max_time = "2h"}'
    ).jobs
    assert (job.retry.max_memory, job.retry.max_time.total_seconds()) == (8 * 2**30, 3600)
