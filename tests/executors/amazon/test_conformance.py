import pytest

from bfsubmit import Resources
from bfsubmit.testing.conformance import ExecutorConformance

pytestmark = pytest.mark.backend("bubblewrap")


class TestAmazon(ExecutorConformance):
    @pytest.fixture
    def executor(self, either, nodes):
        return either(max_running=20)

    @pytest.fixture
    def unstartable(self):
        return Resources(gpus=1)
