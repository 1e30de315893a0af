from datetime import timedelta

import pytest

from bfsubmit import Refusal, Resources
from bfsubmit.executors import Slurm

SLURM = Slurm()


def read(*lines):
    return SLURM.read_script("\n#SBATCH ".join(["#!/bin/sh", *lines]).encode())


def requests(site="", script="", **workunit):
    """What sbatch is asked for, with each source laid over the one before."""
    merged = read(script).resources.over(SLURM.read_flags([site]).resources)
    return " ".join(sorted(SLURM.requests(Resources(**workunit).over(merged))))


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ({}, ""),
        ({"memory": "0.5G"}, "--mem=512M"),
        ({"memory": "2.5GB"}, "--mem=2560M"),
        ({"script": "--mem=1500K"}, "--mem=2M"),
        ({"site": "--mem=4G", "script": "--mem-per-cpu 100"}, "--mem-per-cpu=100M"),
        ({"script": "--mem-per-cpu=1G", "memory": "3G"}, "--mem=3072M"),
        ({"site": "--mem=1G", "script": "-G2 --mem-per-gpu=1G"}, "--gpus=2 --mem=2048M"),
        ({"time": "36:00:00"}, "--time=2160"),
        ({"time": "5s"}, "--time=1"),
        ({"site": "-c 4", "script": "-n 4"}, "--cpus-per-task=1 --ntasks=4"),
        ({"site": "-c 4", "script": "-n 1 -N 1"}, "--cpus-per-task=4 --nodes=1 --ntasks=1"),
        ({"script": "-n 4 -c 2"}, "--cpus-per-task=2 --ntasks=4"),
        ({"script": "-n 4 -c 2", "cpus": 12}, "--cpus-per-task=3 --ntasks=4"),
        (
            {"site": "-c 8", "script": "-N 2 --tasks-per-node=3"},
            "--cpus-per-task=1 --nodes=2 --ntasks-per-node=3",
        ),
        ({"site": "-c 1", "script": "--cpus-per-gpu=3 -G 2"}, "--cpus-per-task=6 --gpus=2"),
        ({"gpus": 2}, "--gres=gpu:2"),
        ({"script": "--gres=gpu"}, "--gres=gpu:1"),
        ({"script": "--gres=gpu:a100", "gpus": 3}, "--gres=gpu:a100:3"),
        ({"site": "--gres=gpu:1", "script": "--gpus-per-node=v100:2"}, "--gpus-per-node=v100:2"),
        ({"site": "--gres=tmp:9G", "script": "--gres=gpu:2"}, "--gres=tmp:9G,gpu:2"),
        ({"script": "--gres=gpu:2,tmp:9G", "gpus": 0}, "--gres=tmp:9G"),
        ({"script": "--gpu-bind=map_gpu:0 -G 1"}, "--gpu-bind=map_gpu:0 --gpus=1"),
        ({"site": "-p a", "script": "--part b", "queue": "c"}, "--partition=c"),
        ({"site": "--qos=low -L x", "script": "-qhigh"}, "--licenses=x --qos=high"),
        ({"script": "-Ok --exclusive --nice=5"}, "--exclusive --nice=5 --no-kill --overcommit"),
        ({"script": "--comment='a # b'  # it's mine"}, "--comment=a # b"),
        ({"account": "p1", "nodelist": "n[1-2]"}, "--account=p1 --nodelist=n[1-2]"),
        ({"flags": ["-J other --export=NONE --requeue -C fast"]}, "--constraint=fast"),
    ],
)
def test_each_setting_is_asked_for_once_and_the_highest_source_wins(sources, expected):
    assert requests(**sources) == expected


def test_all_tasks_count_towards_the_cpus_that_limits_are_checked_against():
    assert read("-n 100", "-c 2").resources.cpus == 200
    with pytest.raises(Refusal, match="2 CPUs cannot be shared among 100 tasks"):
        requests(script="-n 100", cpus=2)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 5400),
        ("1:30", 90),
        ("36:00:00", 129600),
        ("1-2", 93600),
        ("1-2:3", 93780),
        ("1-2:3:4", 93784),
    ],
)
def test_time_in_a_directive_means_what_it_means_to_slurm(text, seconds):
    assert read(f"-t {text}").resources.time == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("%x-%j.%N.%u", "${JOB_NAME}-${JOB_ID}.${HOSTNAME}.${USER}"),
        ("%A_%3a", "${JOB_ID}_${TASK_ID}"),
        ("100%%j", "100%j"),
        (r"'a\%j'", "a%j"),
        ("'my logs/out'", "my logs/out"),
    ],
)
def test_log_path_patterns_are_handed_to_the_wrapper(pattern, path):
    directives = read(f"-o {pattern}")
    assert (directives.stdout, directives.stderr) == (path, path)
    assert directives.resources == Resources()


def test_error_path_folder_and_variables_are_handed_to_the_wrapper():
    directives = read("-e err -o out -D /data", "--export=ALL,A=1,SECRET")
    assert (directives.stdout, directives.stderr, directives.directory) == ("out", "err", "/data")
    assert directives.environment == {"A": "1"}
    assert directives.dropped == ("--export=ALL,SECRET",)


def test_signal_for_the_batch_shell_is_dropped_and_one_for_steps_is_kept():
    assert read("--signal=B:TERM@60").dropped == ("--signal=B:TERM@60",)
    assert requests(script="--signal=USR1@60") == "--signal=USR1@60"


def test_only_sbatch_lines_before_the_first_command_count():
    lines = ["#!/bin/sh", "", "  # a note", "##SBATCH -p off", "#SBATCH -c 2", "#PBS -q pbs"]
    directives = SLURM.read_script("\n".join([*lines, "date", "#SBATCH --wait"]).encode())
    assert directives.resources == Resources(cpus=2)
    assert directives.dropped == ("#PBS -q pbs",)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("--array=1-5", '"--array=1-5" cannot be used'),
        ("--arr 1-5", '"--array=1-5" cannot be used'),
        ("-OW", '"--wait" cannot be used'),
        ("--test-only", '"--test-only" cannot be used'),
        ("-H", '"--hold" cannot be used'),
        ("-M other", "watched on one cluster"),
        ("-i data", "no standard input"),
        ("--mem=0", "at least 1M"),
        ("--mem=lots", "such as 4G"),
        ("-t 2h", "give minutes"),
        ("-n 0", "whole number"),
        ("-p", "needs a value"),
        ("hetjob", "not an option"),
        ("--export=1A=b", "not a name"),
        ("--comment='open", "No closing quotation"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(line, complaint):
    with pytest.raises(Refusal, match=complaint):
        read(line)
