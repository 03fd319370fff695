"""Makes a conda channel of the packages that an environment was made from.

python3 make_channel.py ENVIRONMENT CHANNEL
"""

import json
import shutil
import sys
from pathlib import Path

FIELDS = ("name", "version", "build", "build_number", "depends", "subdir", "noarch", "sha256", "size")

# Python starts without these, and their thousands of files would triple the time that a test takes.
LEFT_OUT = ("tk", "ncurses", "readline", "tzdata", "ld_impl", "pip", "openssl", "libsqlite")

environment, channel = map(Path, sys.argv[1:])
indexes = {"noarch": {"packages": {}, "packages.conda": {}}}
for path in environment.glob("conda-meta/*.json"):
    record = json.loads(path.read_text())
    record["depends"] = [need for need in record["depends"] if not need.startswith(LEFT_OUT)]
    index = indexes.setdefault(record["subdir"], {"packages": {}, "packages.conda": {}})
    section = "packages.conda" if record["fn"].endswith(".conda") else "packages"
    index[section][record["fn"]] = {field: record[field] for field in FIELDS if field in record}
    (channel / record["subdir"]).mkdir(exist_ok=True)
    shutil.copy(next(channel.rglob(record["fn"])), channel / record["subdir"])
for subdir, index in indexes.items():
    (channel / subdir).mkdir(exist_ok=True)
    (channel / subdir / "repodata.json").write_text(json.dumps({"info": {"subdir": subdir}, **index}))
