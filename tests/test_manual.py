"""Every Python block in the README and the manual runs as it stands."""

import os
import subprocess
import sys
import traceback
from pathlib import Path

import manual_support
import pytest
from manual_support import python_blocks, run_page

ROOT = Path(__file__).parents[1]
PAGES = [page for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")] if python_blocks(page)]


def test_the_pages_are_found():
    assert {ROOT / "README.md", ROOT / "docs/tour.md"} <= set(PAGES)


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)
def test_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "JAX_NUM_CPU_DEVICES" in page.read_text(encoding="utf-8"):
        # The number of devices is fixed when JAX starts.
        command = [sys.executable, "-W", "error", manual_support.__file__, page]
        subprocess.run(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"}, check=True)
    else:
        run_page(page)


def test_a_failing_block_is_reported_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nn = 1\n```\n\n- In a list:\n  ```python\n  assert n == 2\n  ```\n")
    with pytest.raises(AssertionError) as failure:
        run_page(page)
    frame = traceback.extract_tb(failure.tb)[-1]
    assert (frame.filename, frame.lineno) == (str(page), 7)
