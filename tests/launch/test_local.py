import os
import re
import signal

import pytest

from tests.launch.world import TRAIN, until


def test_each_process_gets_its_place(world):
    assert world.run("local", "--processes=3", "--devices=4") == 0
    runs = sorted(world.runs())
    coordinator = runs[0][-3]
    assert re.fullmatch(r"--coordinator=127\.0\.0\.1:\d+", coordinator)
    assert runs == [[*TRAIN, coordinator, "--processes=3", f"--process-id={i}"] for i in range(3)]
    assert world.text("out") == "step 1 on 4 cpu\n" * 3


@pytest.mark.parametrize("failing", [0, 1])
def test_it_fails_if_any_process_does(world, failing):
    world.start("local")
    for index, pid in enumerate(world.started(2)):
        world.finish(5 if index == failing else 0, pid)
    assert world.wait() == 5


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_group_reaches_each_process_once(world, number):
    world.start("local")
    world.started(2)
    os.killpg(world.process.pid, number)
    assert world.wait() == 130
    assert world.signals() == [["TERM"]] * 2
    assert len(world.names("saved")) == 2


@pytest.mark.parametrize(("number", "count"), [(signal.SIGINT, 2), (signal.SIGTERM, 1)])
def test_only_ctrl_c_is_passed_on_a_second_time(world, number, count):
    world.fault("slow_save")
    world.start("local")
    world.started(2)
    world.process.send_signal(number)
    until(lambda: all(world.signals()))
    world.process.send_signal(number)
    until(lambda: all(len(signals) >= count for signals in world.signals()))
    world.fault("slow_save", on=False)
    assert world.wait() == 130
    assert world.signals() == [["TERM"] * count] * 2
