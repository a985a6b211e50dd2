"""By default a call takes no more threads than the process can run."""

import os
import sys

import pytest
from fresh_process import run_python

from jaxrnn._cores import usable_cores

V2 = "30 23 0:26 {root} {top}/unified rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """\
31 23 0:27 {root} {top}/cpuset rw - cgroup cgroup rw,cpuset
32 23 0:28 {root} {top}/cpu,cpuacct rw shared:5 master:1 - cgroup cgroup rw,cpu,cpuacct"""


def version_1(folder, quota, period=100000):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": period}


@pytest.fixture
def cores(tmp_path, monkeypatch):
    """Those of a process with 64 in its mask, given its files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    top = tmp_path / "c group"

    def count(cgroup, mounts, files, root="/"):
        mountinfo = mounts.format(root=root, top=str(top).replace(" ", r"\040"))
        for name, text in {"self/cgroup": cgroup, "self/mountinfo": mountinfo, **files}.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(f"{text}\n")
        return usable_cores(top / "self")

    return count


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("400000 100000", 4),
        ("150000 50000", 3),
        ("250000 100000", 2),
        ("10000 100000", 1),
        ("9900000 100000", 64),
        ("max 100000", 64),
        ("", 64),
        ("100000 0", 64),
    ],
)
def test_a_quota_counts_in_whole_cores(cores, limit, expected):
    assert cores("0::/", V2, {"unified/cpu.max": limit}) == expected


def test_the_tightest_cgroup_above_the_process_counts(cores):
    quotas = {"a/b/c": "max", "a/b": 800000, "a": 300000, "other": 100000}
    files = {f"unified/{path}/cpu.max": f"{quota} 100000" for path, quota in quotas.items()}
    assert cores("0::/a/b/c", V2, files) == 3


@pytest.mark.parametrize(("quota", "expected"), [(500000, 5), (-1, 64)])
def test_version_1_beside_version_2(cores, quota, expected):
    cgroup = "3:cpu,cpuacct:/job\n2:cpuset:/other\n0::/"
    files = version_1("cpu,cpuacct/job", quota) | version_1("cpu,cpuacct/other", 100000)
    assert cores(cgroup, f"{V1}\n{V2}", files) == expected


def test_a_container_that_has_its_own_cgroup_as_the_top(cores):
    files = version_1("cpu,cpuacct", 600000)
    assert cores("3:cpu,cpuacct:/docker/1f", V1, files, root="/docker/1f") == 6


def test_without_cgroups_the_mask_counts(cores, tmp_path):
    assert cores("", "", {}) == usable_cores(tmp_path / "absent") == 64


ON_ONE_CORE = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jaxrnn
from jaxrnn._runtime import override

print(jaxrnn.info()["threads"])
with override(max_threads=0):
    print(jaxrnn.info()["threads"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity")
def test_a_pool_larger_than_the_mask_is_not_filled():
    done = run_python("-c", ON_ONE_CORE, PJRT_NPROC="16")
    assert done.stdout.split() == ["1", "16"], done.stderr
