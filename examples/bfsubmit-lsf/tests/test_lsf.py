import pytest

from bfsubmit import Resources
from bfsubmit.execution.registry import executor_class
from bfsubmit.testing.conformance import ExecutorConformance


@pytest.mark.usefixtures("lsf_commands")
class TestLsf(ExecutorConformance):
    @pytest.fixture
    def executor(self, tmp_path):
        return executor_class("lsf")(work_dir=tmp_path / "work")

    @pytest.fixture
    def unstartable(self):
        return Resources(flags=["-H"])
