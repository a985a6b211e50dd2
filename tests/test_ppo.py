"""The recurrent PPO example."""

import re

import ppo
import pytest


def returns_in(output):
    return map(int, re.search(r"Return: (\d+) at first, (\d+) at the end", output).groups())


def test_a_few_iterations_run_and_report(capsys):
    ppo.main(["--iterations", "3"])
    output, progress = capsys.readouterr()
    assert "3/3" in progress
    # Pushing at random keeps the pole up for about 22 steps.
    assert all(15 < episode_return < 60 for episode_return in returns_in(output))
    assert re.search(r"Speed-up: \d+\.\dx", output)


@pytest.mark.soak
def test_the_agent_learns_to_balance(capsys):
    ppo.main([])
    first, last = returns_in(capsys.readouterr().out)
    assert first < 60 and last > 300
