"""What a Python program's statements do to its mask and to CUDA."""

import re
from typing import NamedTuple

from gpuprofile.doctor.facts import JAX_PLATFORMS
from gpuprofile.doctor.scripts import calls, placement
from gpuprofile.doctor.scripts.conditions import ENOUGH, Context
from gpuprofile.doctor.scripts.shell.masks import Scope, ShellStart
from gpuprofile.doctor.scripts.shell.reader import ShellReader
from gpuprofile.doctor.scripts.shell.slips import FOR_OLLAMA
from gpuprofile.doctor.scripts.trace import (
    NUMBERS,
    OUTSIDE,
    UNKNOWN,
    WATCHED,
    InForce,
    ScriptSyntaxError,
    Trace,
    device_number,
)
from gpuprofile.doctor.scripts.values import Constant, Inherited, Value, folded, is_on_card, plain
from gpuprofile.hardware.masks import BUS_ORDER
from gpuprofile.hook import CUDA, ORDER

SET_IT = f'write os.environ["{CUDA}"] = "{NUMBERS}", before CUDA starts'
IN_A_NOTEBOOK = f"use %env {CUDA}={NUMBERS}, before CUDA starts"
_SPREADS = ("auto", "balanced", "balanced_low_0", "sequential", 0)  # values of `device_map`


class CudaStart(NamedTuple):
    """Where CUDA was started."""

    line: int
    cell: int | None
    by: str


class State(NamedTuple):
    in_force: InForce = OUTSIDE
    started: CudaStart | None = None

    def joined(self, other: "State") -> "State":
        """After two branches. A mask that is set only where none is inherited is a default."""
        masks = {self.in_force, other.in_force}
        defaults = masks - {OUTSIDE} if len(masks) > 1 and all(mask.inherits for mask in masks) else masks
        return State(defaults.pop() if len(defaults) == 1 else UNKNOWN, self.started or other.started)


class Effects:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.state, self.context = State(), Context()
        self.is_eager = not calls.BUILDS_A_GRAPH.search(trace.text)
        self.splits_a_card = False  # into TensorFlow's logical devices, which then outnumber the cards
        self.options: dict[str, Constant] = {}  # argparse's defaults
        self.models: dict[placement.Default, tuple[str, int, int | None]] = {}  # the first call of each kind
        self.left_open: set[placement.Default] = set()
        self.starts_a_program = False
        self._last_start = 0  # how many steps there were when it last did
        self.named_early: list[int] = []  # the device steps whose meaning a later mask can still change

    def finish(self, code: str) -> None:
        """What only the whole script tells."""
        trace = self.trace
        for default, (call, line, cell) in self.models.items():
            is_open = trace.unread or default in self.left_open
            if not is_open and placement.is_certain(default, code, trace.imports):
                name, (why, fix, until) = call.partition(".")[0], (default.why, default.fix, default.until)
                trace.add("cpu", line, cell=cell, name=name, detail=why, fix=fix, until=until)
        guarded, knows_both = placement.asks_first(code), placement.knows_both(code)
        uses_ollama = set(trace.imports) & set(calls.OLLAMA_CLIENTS)
        is_client = uses_ollama and not (trace.frameworks or self.starts_a_program or self.state.started)
        for at, step in enumerate(trace.steps):
            if step.kind == "backend":
                trace.steps[at] = step._replace(guarded=guarded, knows_both=knows_both)
            elif step.kind == "mask" and is_client:
                trace.steps[at] = step._replace(kind="ineffective", detail=FOR_OLLAMA[0], fix=FOR_OLLAMA[1])

    def start_cuda(self, line: int, by: str) -> None:
        if not self.state.started:
            self.state = self.state._replace(started=CudaStart(line, self.trace.cell, by))
            self.named_early.clear()

    def set_variable(self, name: object, value: Value, line: int, as_default: bool = False) -> None:
        if not isinstance(name, str):
            return
        self.trace.sets_order |= (name, plain(value)) == (ORDER, BUS_ORDER)
        if name in WATCHED:
            if isinstance(text := plain(value), str) and not self.state.started:
                fields = {"name": name, "value": text, "inherits": as_default}
                self.trace.add("variable", line, **fields, **self._certainty(value))
        elif not self.trace.is_mask(name):
            self.trace.check_name(name, plain(value), line)
        elif value in self.options.values() and not isinstance(plain(value), str):
            self.set_mask(UNKNOWN, line)
        elif isinstance(value, Constant) and not isinstance(value.value, str):
            detail = f"the value must be text, so {value.value!r} raises TypeError"
            self.trace.ineffective(line, detail, SET_IT, value.value)
        elif isinstance(value, Inherited):
            self.set_mask(InForce(value.default), line)
        else:
            self.set_mask(InForce(plain(value), as_default or self.context.asked_for_mask), line, value)

    def _certainty(self, value: Value) -> dict[str, int]:
        sure = self.context.sure and (not isinstance(value, Constant) or value.sure)
        return {"sure": sure, "at_least": self.context.at_least}

    def remove_mask(self, line: int) -> None:
        """After CUDA's start, taking the script's own mask away again only tidies up."""
        if not self.state.started or self.state.in_force == OUTSIDE:
            self.set_mask(UNKNOWN, line, removes=True)

    def set_mask(self, mask: InForce, line: int, value: Value = None, removes: bool = False) -> None:
        before, started = self.state
        if mask == OUTSIDE or (mask.inherits and not before.inherits):  # there is one already
            self.state = self.state._replace(in_force=UNKNOWN if before == OUTSIDE else before)
        elif started:
            if mask.mask is None or mask != before:
                cell = "" if started.cell == self.trace.cell else f" of cell {started.cell}"
                where = f"line {started.line}{cell}"
                detail = f"{started.by} on {where} has started CUDA, which reads the mask only once"
                restart = ", and restart the kernel" if self.trace.cell else ""
                once = "give each card a process of its own" if started.line > line and not restart else ""
                self.trace.add("late", line, detail=detail, fix=once or f"set it before {where}{restart}")
        else:
            self.trace.add("mask", line, removes=removes, **self._certainty(value), **mask._asdict())
            if isinstance(value, Constant) and self.context.sure and not value.sure:
                mask = UNKNOWN  # it is only a default, so it says nothing about the devices that follow
            self.state = self.state._replace(in_force=mask)
            for at in self.named_early:
                self.trace.steps[at] = self.trace.steps[at]._replace(mask=mask.mask, inherits=mask.inherits)

    def use_device(self, value: Value, line: int, by: str = "") -> None:
        """A name such as `cuda:1` is reported where it is written, and a bare number where it is used."""
        if not isinstance(value, Constant) or self.context.at_least >= ENOUGH:
            return
        for item in value.value if isinstance(value.value, list) else [value.value]:
            number = item if type(item) is int else device_number(item)
            is_logical = self.splits_a_card and "gpu:" in str(item).lower()
            if number is not None and 0 < number < ENOUGH and not is_logical:
                if not self.state.started:
                    self.named_early.append(len(self.trace.steps))
                at, cell = (value.line, value.cell) if isinstance(item, str) else (line, self.trace.cell)
                detail = item if isinstance(item, str) else f"device {item}"
                fields = self.state.in_force._asdict() | self._certainty(value)
                self.trace.add("device", at, cell=cell, index=number, detail=detail, name=by, **fields)

    def start_program(self) -> None:
        """A mask that is too late for this process still reaches its children."""
        self.starts_a_program = True
        since = self.trace.steps[self._last_start :]
        self.trace.steps[self._last_start :] = [step for step in since if step.kind != "late"]
        self._last_start = len(self.trace.steps)
        self.named_early.clear()

    def run_shell(self, command: str | None, line: int, by: str) -> None:
        ends = (f"{by} runs a shell that ends at once", IN_A_NOTEBOOK if by[0] in "!%" else SET_IT)
        outer = Scope(in_force=UNKNOWN if self.state.started else self.state.in_force)
        start = ShellStart(line, self.context.sure, self.context.at_least, ends, by_python=True)
        try:
            ran_program = ShellReader(self.trace, command or "", outer, start).read()
        except ScriptSyntaxError:
            return  # a piece of a command that is put together elsewhere
        if command is None or ran_program:
            self.start_program()

    def call(self, name: str, arguments: list[Value], keywords: dict[str, Value], line: int) -> None:
        first = next(iter(arguments), None)
        if name in ("os.putenv", "os.environ.setdefault", "os.environ.__setitem__") and len(arguments) == 2:
            self.set_variable(plain(first), arguments[1], line, as_default=name.endswith("setdefault"))
        elif name == "os.environ.update":
            given = plain(first) if isinstance(plain(first), dict) else {}
            for variable, value in (given | keywords).items():
                self.set_variable(variable, value, line)
        elif name in ("os.environ.pop", "os.unsetenv") and self.trace.is_mask(plain(first)):
            self.remove_mask(line)
        elif name == "jax.config.update" and str(plain(first)).upper() in JAX_PLATFORMS and arguments[1:]:
            self.set_variable(plain(first).upper(), arguments[1], line)
        elif name == "gpuprofile.use":
            self.state = self.state._replace(in_force=UNKNOWN)
        elif name == "get_ipython().run_line_magic" and plain(first) in ("env", "set_env") and arguments[1:]:
            # IPython keeps any quotes in the value.
            if match := re.fullmatch(r"(\S+?)(?:\s*=\s*|\s+)(.*)", str(plain(arguments[1]) or "").strip()):
                value = None if re.search(r"[${]", match[2]) else Constant(match[2], line, self.trace.cell)
                self.set_variable(match[1], value, line)
        elif calls.does(name, "runs-a-shell"):
            command = folded("join", " ", [plain(first)])
            self.run_shell(command, line, "!" if name.startswith("get_ipython") else name)
        elif calls.does(name, "starts-a-program"):
            self.start_program()
        else:
            self._other_call(name, arguments, keywords, line)

    def _option(self, flags: list[Value], keywords: dict[str, Value], line: int) -> None:
        default = keywords.get("default")
        long = [flag for flag in map(plain, flags) if str(flag).startswith("--")]
        name = plain(keywords.get("dest")) or next(iter(long), "").lstrip("-").replace("-", "_")
        if isinstance(default, Constant) and isinstance(name, str) and type(default.value) in (str, int):
            self.options[name] = default._replace(sure=False)
        if is_on_card(default):
            self.use_device(default, line)

    def _backend(self, call: str, devices: list[Value], line: int) -> None:
        """PyTorch's devices. Other libraries spell theirs alike, but have no mps."""
        if "torch" in self.trace.frameworks or "transformers" in self.trace.imports:
            asked = [Constant("cuda", line, self.trace.cell)] if call.endswith(".cuda") else devices
            for device in asked:
                if (backend := str(plain(device)).partition(":")[0]) in ("cuda", "mps"):
                    sure = bool(self._certainty(device)["sure"])
                    self.trace.add("backend", line, name=backend, sure=sure)

    def _other_call(self, name: str, arguments: list[Value], keywords: dict[str, Value], line: int) -> None:
        only_names = calls.does(name, "names-a-device")
        devices = [keywords.get(key) for key in calls.DEVICE_KEYWORDS]
        if only_names and plain(next(iter(arguments), None)) == "cuda":
            devices += [*arguments[1:2], keywords.get("index")]
        elif only_names or calls.does(name, "takes-a-device"):
            devices += arguments[:1]
        # Here a bare number is a count.
        devices += [v for v in map(keywords.get, calls.DEVICE_LIST_KEYWORDS) if isinstance(plain(v), list)]
        for device in devices:
            self.use_device(device, line, name.partition(".")[0])
        self._backend(name, [*arguments[:1], *devices] if name == "torch.device" else devices, line)
        given = [*((name, each) for each in arguments), *keywords.items()]
        if any(calls.does(f"{key}={plain(value)}", "asks-for-cuda") for key, value in given):
            self.trace.asked.add(name.partition(".")[0])
        if name.endswith(".add_argument"):
            self._option(arguments, keywords, line)
        for default in placement.defaults_of(name):
            self.models.setdefault(default, (name, line, self.trace.cell))
            if default.given_cpu and plain(keywords.get("device")) != "cpu":
                self.left_open.add(default)
        if name == "torch.cuda.is_available" and "PYTORCH_NVML_BASED_CUDA_CHECK" in self.trace.text:
            return
        starts = calls.does(name, "starts-cuda") or (self.is_eager and calls.does(name, "computes"))
        spreads = calls.does(name, "loads-a-model") and plain(keywords.get("device_map")) in _SPREADS
        if starts or spreads or (not only_names and any(map(is_on_card, devices))):
            self.start_cuda(line, name.removeprefix("?") + "()")
