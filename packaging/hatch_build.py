"""Ships `gpuprofile/startup` a second time, as the top-level package that `gpuprofile.pth` imports.

Each module costs every Python start about 2%, and `gpuprofile.startup` would be two.
"""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StartupCopy(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Hatch drops a force-included source from its usual place, so it is given a copy.
        self.copy = tempfile.mkdtemp()
        for module in Path(self.root, "gpuprofile", "startup").glob("*.py"):
            shutil.copy(module, self.copy)
        key = "force_include_editable" if version == "editable" else "force_include"
        build_data[key] = {**self.build_config.force_include, self.copy: "_gpuprofile_startup"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.copy)
