import sys

import pytest

from tests.launch.world import World


@pytest.fixture
def world(tmp_path):
    if sys.platform != "linux":
        pytest.skip("the stand-ins need Linux, as the workers do")
    world = World(tmp_path)
    yield world
    world.close()
