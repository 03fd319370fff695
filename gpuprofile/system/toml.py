"""Reads TOML. Only a file that is to be changed needs tomlkit."""

import sys

if sys.version_info >= (3, 11):
    from tomllib import loads
else:
    from tomli import loads

parse_toml = loads  # raises ValueError
