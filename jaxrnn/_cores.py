"""How many threads this process can run at once.

XLA's pool can be larger: it follows `PJRT_NPROC` and the number of CPU devices, and knows nothing
of a container's quota. The kernels' threads wait for each other at every step, so one that has no
core holds up all the others.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores(process: Path = Path("/proc/self")) -> int:
    """The cores in the affinity mask, or the whole ones in a cgroup's quota if those are fewer."""
    has_mask = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_mask else os.cpu_count() or 1
    return max(1, min([cores, *quotas(process)]))


def quotas(process: Path) -> Iterator[int]:
    """In whole cores, the CPU quota of each cgroup that holds `process`, a folder of /proc."""
    for folder in _cgroup_folders(process):
        # Version 2 has both numbers in one file. No limit is "max" there, and -1 in version 1.
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        words = " ".join(_read(folder / name) for name in names).split()
        if len(words) == 2 and all(map(str.isdecimal, words)) and int(words[1]) > 0:
            yield int(words[0]) // int(words[1])


def _cgroup_folders(process: Path) -> Iterator[Path]:
    """Those of the process's own CPU cgroup and of each above it, as far up as they are mounted."""
    own = {}
    for controllers, path in re.findall(r"^\d+:([^:]*):(/.*)$", _read(process / "cgroup"), re.M):
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)

    mount = r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    for root, point, kind, options in re.findall(mount, _read(process / "mountinfo"), re.M):
        if kind not in own or (kind == "cgroup" and "cpu" not in options.split(",")):
            continue
        # A container often has its own cgroup mounted as the top, yet sees the host's path to it.
        if own[kind].is_relative_to(_unescaped(root)) and ".." not in own[kind].parts:
            below = own[kind].relative_to(_unescaped(root))
            yield from (Path(_unescaped(point), part) for part in (below, *below.parents))


def _unescaped(path: str) -> str:
    """mountinfo writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
