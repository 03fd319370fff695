"""Lays this package out under a top-level name, as the wheel and `setup` install it.

The warm path becomes a plain module that starts itself, since each of these would cost every
Python start a few tenths of a percent: a package's folder, a call in the `.pth` line (which is
compiled twice), docstrings and annotations. The other modules go unchanged into a folder beside it.
"""

from __future__ import annotations

import ast
import sys
from pathlib import Path

LAST_LINES = """
__package__ = __name__
__path__ = __spec__.submodule_search_locations = [__file__[:-3] + "_parts"]
start({arguments})
"""


class _Lighten(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST | None:
        for_type_checkers = isinstance(node.test, ast.Name) and node.test.id == "TYPE_CHECKING"
        return None if for_type_checkers else self.generic_visit(node)


def copy_as(name: str, *owner: str) -> dict[str, bytes]:
    """Files by relative path. `owner` is the arguments of `start`."""
    assert sys.version_info >= (3, 10)  # the installed gpuprofile runs this, never a hooked Python
    folder = Path(__file__).parent
    parts = sorted({*folder.rglob("*.py")} - {folder / "__init__.py", folder / "copying.py"})
    warm = ast.unparse(_Lighten().visit(ast.parse((folder / "__init__.py").read_text("utf-8"))))
    head = "# Made from gpuprofile/startup/__init__.py, which has the comments.\n"
    tail = LAST_LINES.format(arguments=", ".join(map(ascii, owner)))
    return {
        **{f"{name}_parts/{path.relative_to(folder).as_posix()}": path.read_bytes() for path in parts},
        f"{name}.py": (head + warm + tail).encode(),
    }
