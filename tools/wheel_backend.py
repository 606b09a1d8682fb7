"""The build back end: scikit-build-core's, with wheels that auditwheel has checked and tagged."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403


def build_wheel(wheel_directory: str, *arguments: Any, **options: Any) -> str:
    """The tag is that of the oldest system whose libraries suffice, so it follows the builder."""
    with tempfile.TemporaryDirectory() as scratch:
        plain = Path(scratch, build.build_wheel(scratch, *arguments, **options))
        repaired = Path(scratch, "repaired")
        repair = [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", repaired, plain]
        subprocess.run(repair, check=True)
        [wheel] = repaired.iterdir()
        shutil.move(wheel, Path(wheel_directory, wheel.name))
        return wheel.name
