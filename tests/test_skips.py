import sys
from pathlib import Path

import pytest

from support.workspaces import command

TESTS = """
import pytest
def test_expected(): pytest.skip("RLVR_TEST_DATA is not set")
def test_inside(): pytest.skip("no browser")
@pytest.mark.skipif(True, reason="no sandbox")
def test_marked(): ...
"""


@pytest.mark.parametrize(
    ("ci", "summary"), [(None, "4 skipped"), ("true", "1 failed, 1 skipped, 2 errors")]
)
def test_an_unexpected_skip_fails_in_ci_only(tmp_path, ci, summary):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_all.py").write_text("import pytest; pytest.importorskip('absent')")
    words = [sys.executable, "-m", "pytest", "-psupport.skips", "--continue-on-collection-errors"]
    alone = {"PYTHONPATH": str(Path(__file__).parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = command(tmp_path, *words, check=False, CI=ci, **alone)
    assert f" {summary} in " in result.stdout
    assert result.returncode == bool(ci)
