"""Walks Python source in the order that it would run, into the functions that it calls."""

import ast
import collections
import re
import warnings
from collections.abc import Callable, Sequence

from gpuprofile.doctor.scripts import calls
from gpuprofile.doctor.scripts.effects import IN_A_NOTEBOOK, SET_IT, Context, Effects, State
from gpuprofile.doctor.scripts.trace import UNKNOWN, ScriptSyntaxError, Trace, resembles_mask
from gpuprofile.doctor.scripts.values import Constant, Function, Inherited, Name, Value, either, folded, plain
from gpuprofile.startup import CUDA

MOST_VISITS = 3  # to one function, which bounds the walk
ENVIRON = Name("os.environ")
_SHELL_SYNTAX = re.compile(rf"(\s*)(?:(?:export|set)\s+{CUDA}\b|{CUDA}=\S+\s+\w).*")


class PythonReader:
    """A notebook's cells are read one after another by the same reader."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.effects = trace, Effects(trace)
        self.names: dict[str, Value] = {}
        self.functions: dict[Function, None] = {}
        self.visits: collections.Counter[Function] = collections.Counter()
        self.plain_variables: list[tuple[str, int, int | None]] = []
        self.used: set[str] = set()
        self.seen: set[str] = set()  # "mask" and "count", in the condition that is being read

    def read(self, text: str) -> None:
        """Raises ScriptSyntaxError."""
        try:
            tree = self._parse(text)
            printed = {id(n) for call in ast.walk(tree) if _is_print(call) for n in ast.walk(call)}
            loads = (n for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load))
            self.used |= {node.id for node in loads if id(node) not in printed}
            self._block(tree.body)
        except (RecursionError, MemoryError):
            raise ScriptSyntaxError("it is nested too deeply", 1) from None

    def finish(self) -> None:
        """Functions that nothing was seen to call, methods among them, may run at any time."""
        last = self.effects.state.in_force
        while function := next((each for each in self.functions if not self.visits[each]), None):
            self.effects.state, self.effects.context = State(last), Context(sure=False)
            self.effects.forget_early_devices()
            try:
                self._enter(function, [], {})
            except RecursionError:
                self.trace.unread.append(f"{function.node.name}() is nested too deeply to be read")
        for name, line, cell in self.plain_variables:
            if name not in self.used:
                detail = f"{name} is a Python variable here, not an environment variable"
                self.trace.add("ineffective", line, cell=cell, detail=detail, fix=SET_IT)

    def _parse(self, text: str) -> ast.Module:
        """A line of shell that sets the mask is a finding, and the rest is still read."""
        lines = text.split("\n")
        while True:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    return ast.parse("\n".join(lines).encode("utf-8", "replace").decode())
            except (SyntaxError, ValueError) as error:
                line = min(getattr(error, "lineno", None) or 1, len(lines))
                match = _SHELL_SYNTAX.fullmatch(lines[line - 1])
                if not match:
                    raise ScriptSyntaxError(getattr(error, "msg", str(error)), line) from None
                fix = IN_A_NOTEBOOK if self.trace.cell else SET_IT
                self.trace.ineffective(line, "that is shell syntax, which Python refuses", fix)
                lines[line - 1] = match[1] + "pass"

    def _block(self, body: Sequence[ast.stmt]) -> None:
        for node in body:
            self._statement(node)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.names[node.name] = function = Function(node, self.trace.cell)
                self.functions[function] = None
            case ast.ClassDef():
                outer = dict(self.names)
                self._block(node.body)
                self.names = outer
            case ast.Assign(targets, value):
                result = self._value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target, _, value):
                result = self._value(value)
                if self._value(target) == ENVIRON:
                    self.effects.call("os.environ.update", [result], {}, node.lineno)
                elif isinstance(target, ast.Name):
                    self.names[target.id] = None
            case ast.Delete(targets) if any(isinstance(self._value(t), Inherited) for t in targets):
                self.effects.set_mask(UNKNOWN, node.lineno)
            case ast.Expr(ast.Compare(left, [ast.Eq()])) if not self.trace.cell and self._is_mask(left):
                self.trace.ineffective(node.lineno, "== compares, and sets nothing", SET_IT)
            case ast.Expr(ast.Call(args=[_, _]) as call):
                if isinstance(self._value(call), Inherited) and not self.trace.cell:
                    self.trace.ineffective(node.lineno, "that reads the variable, and sets nothing", SET_IT)
            case ast.If(test, body, orelse):
                self._branches(test, lambda: self._block(body), lambda: self._block(orelse))
            case ast.For() | ast.While():
                self._loop(node)
            case _:
                self._children(node)

    def _is_mask(self, node: ast.expr) -> bool:
        return isinstance(self._value(node), Inherited)

    def _children(self, node: ast.AST) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt):
                self._statement(child)
            elif isinstance(child, ast.expr):
                self._value(child)
            elif isinstance(child, ast.ExceptHandler | ast.match_case):
                self._branches(None, lambda child=child: self._children(child), lambda: None)  # type: ignore[misc]
            else:
                self._children(child)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            path = alias.name if isinstance(node, ast.Import) else f"{node.module}.{alias.name}"
            top = path.partition(".")[0]
            self.trace.frameworks += [top] * (top in ("tensorflow", "torch", "jax"))
            bound = top if isinstance(node, ast.Import) and not alias.asname else path
            self.names[alias.asname or alias.name.partition(".")[0]] = Name(bound)
            if path in calls.IMPORT_STARTS_CUDA:
                self.effects.start_cuda(node.lineno, f"import {path}")

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.names[target.id] = value
            if resembles_mask(target.id) and not self.trace.is_mask(plain(value)):
                self.plain_variables.append((target.id, target.lineno, self.trace.cell))
        elif isinstance(target, ast.Subscript) and self._value(target.value) == ENVIRON:
            self.effects.set_variable(plain(self._value(target.slice)), value, target.lineno)
        elif isinstance(target, ast.Attribute) and self._value(target.value) == ENVIRON:
            if resembles_mask(target.attr):
                self.trace.ineffective(target.lineno, "an attribute of os.environ is not a variable", SET_IT)
        else:
            self._children(target)

    def _branches(self, test: ast.expr | None, one: Callable[[], Value], other: Callable[[], Value]) -> Value:
        effects, self.seen = self.effects, set()
        outer = effects.context
        if test:
            self._value(test)
        is_main = isinstance(test, ast.Compare) and getattr(test.left, "id", "") == "__name__"
        if is_main:
            return one()
        counted = outer.counted_cards or "count" in self.seen
        effects.context = Context(False, outer.asked_for_mask or "mask" in self.seen, counted)
        state, names = effects.state, dict(self.names)
        first = one()
        state, effects.state, names, self.names = effects.state, state, self.names, names
        second = other()
        effects.state, effects.context = state.joined(effects.state), outer
        for name, value in names.items():
            if value is not self.names.get(name):
                merged = either(value, self.names.get(name, value))
                self.names[name] = None if counted and isinstance(merged, Constant) else merged
        return None if counted else either(first, second)

    def _loop(self, node: ast.For | ast.While) -> None:
        """If the first round starts CUDA, a mask that the second sets is late."""
        self._value(node.iter if isinstance(node, ast.For) else node.test)
        if isinstance(node, ast.For):
            self._assign(node.target, None)
        before = self.effects.state
        self._block(node.body)
        after = self.effects.state
        if after.started and not before.started and after.in_force != before.in_force:
            self._block(node.body)
        self._block(node.orelse)

    def _constant(self, value: object, node: ast.expr) -> Value:
        return None if value is None else Constant(value, node.lineno, self.trace.cell)

    def _value(self, node: ast.expr) -> Value:
        value = self._evaluate(node)
        if value == "count":
            self.seen.add("count")
        elif self.trace.is_mask(plain(value)) or isinstance(value, Inherited):
            self.seen.add("mask")
        return value

    def _evaluate(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value):
                return self._constant(
                    None if isinstance(value, int) and value.bit_length() > 64 else value, node
                )
            case ast.Name(name, ast.Store()):
                self.names[name] = None
            case ast.Name(name):
                return self.names.get(name, Name(calls.USUAL_NAMES.get(name, name)))
            case ast.Attribute(value, attribute):
                owner = self._value(value)
                return Name(f"{owner.path if isinstance(owner, Name) else '?'}.{attribute}")
            case ast.Subscript(value, key):
                return self._subscript(self._value(value), self._value(key), node.lineno)
            case ast.Call():
                return self._call(node)
            case ast.IfExp(test, body, orelse):
                return self._branches(test, lambda: self._value(body), lambda: self._value(orelse))
            case ast.BoolOp(ast.Or(), [left, right]):
                first, second = self._value(left), plain(self._value(right))
                return (
                    Inherited(second if isinstance(second, str) else None)
                    if isinstance(first, Inherited)
                    else None
                )
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number))) if number < 1 << 64:
                return self._constant(-number, node)
            case ast.List(items) | ast.Tuple(items):
                known = [plain(self._value(item)) for item in items]
                return self._constant(known if all(isinstance(k, str | int) for k in known) else None, node)
            case ast.Dict(keys, values):
                pairs = [
                    (key and plain(self._value(key)), self._value(v))
                    for key, v in zip(keys, values, strict=True)
                ]
                return self._constant({key: item for key, item in pairs if isinstance(key, str)}, node)
            case ast.JoinedStr(parts):
                return self._constant(folded("+", "", [plain(self._value(part)) for part in parts]), node)
            case ast.FormattedValue(value):
                return self._value(value)
            case ast.BinOp(left, ast.Add() | ast.Mod() as operator, right):
                how = "+" if isinstance(operator, ast.Add) else "%"
                return self._constant(
                    folded(how, plain(self._value(left)), [plain(self._value(right))]), node
                )
            case ast.Lambda():
                pass
            case _:
                self._children(node)
        return None

    def _subscript(self, owner: Value, key: Value, line: int) -> Value:
        if owner == "cards":
            self.effects.use_device(key, line)
        return Inherited(None) if owner == ENVIRON and self.trace.is_mask(plain(key)) else None

    def _call(self, node: ast.Call) -> Value:
        called = self._value(node.func)
        arguments = [self._value(argument) for argument in node.args]
        keywords = {keyword.arg or "": self._value(keyword.value) for keyword in node.keywords}
        if isinstance(called, Function):
            self._enter(called, arguments, keywords)
        if not isinstance(called, Name):
            return None
        name, known = called.path, [plain(argument) for argument in arguments]
        # In a chain of calls over several lines, each is at its own name.
        self.effects.call(name, arguments, keywords, node.func.end_lineno or node.lineno)
        if name in ("os.getenv", "os.environ.get") and known and self.trace.is_mask(known[0]):
            return Inherited(next((default for default in known[1:] if isinstance(default, str)), None))
        if name in ("?.format", "?.join") and isinstance(getattr(node.func, "value", None), ast.Constant):
            return self._constant(folded(name[2:], node.func.value.value, known), node)  # type: ignore[attr-defined]
        if name == "str" and len(known) == 1:
            return self._constant(folded("+", "", known), node)
        if name == "torch.device" and arguments:
            return arguments[0]
        if calls.LISTS_CARDS.fullmatch(name) and str(next(iter(known), name[:3])).lower() in (
            "gpu",
            "cuda",
            "jax",
        ):
            return "cards"
        if calls.COUNTS_CARDS.fullmatch(name) or (name == "len" and arguments == ["cards"]):
            return "count"
        return Name("get_ipython()") if name.endswith("get_ipython") else None

    def _enter(self, function: Function, arguments: list[Value], keywords: dict[str, Value]) -> None:
        self.visits[function] += 1
        if self.visits[function] > MOST_VISITS:
            return
        outer, cell, signature = self.names, self.trace.cell, function.node.args
        parameters = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
        self.names = outer | dict.fromkeys(p.arg for p in ast.walk(signature) if isinstance(p, ast.arg))
        self.names |= dict(zip(parameters, arguments, strict=False)) | keywords
        self.trace.cell = function.cell
        try:
            self._block(function.node.body)
        finally:
            self.names, self.trace.cell = outer, cell


def _is_print(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "print"
