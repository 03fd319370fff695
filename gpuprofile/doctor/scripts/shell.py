"""Follows the mask through a shell script, from each assignment to the programs that it reaches."""

import os
import re
from dataclasses import dataclass

from gpuprofile.doctor.scripts.shell_words import Command, commands, value_of
from gpuprofile.doctor.scripts.trace import OUTSIDE, UNKNOWN, InForce, Trace, device_number, resembles_mask
from gpuprofile.hardware.masks import BUS_ORDER
from gpuprofile.startup import CUDA, ORDER

_ASSIGNMENT = re.compile(r"(?s)([A-Za-z_]\w*)=(.*)")
_DEFAULT = re.compile(rf"\"?\$\{{{CUDA}:?[-=](.*)\}}\"?")
_KEYWORDS = re.compile(r"if|then|elif|else|fi|do|done|while|until|esac|time|[!{}]")
# Commands that start no GPU program.
_INERT = re.compile(
    r"echo|printf|cd|pushd|popd|source|\.|:|set|test|\[\[?|true|false|sleep|wait|exit|return|shift|mkdir|rm|cp|mv"
    r"|ls|cat|tee|grep|date|pwd|hostname|which|printenv|module|ulimit|trap|alias|read|case|nvidia-smi|\(\(.*"
    r"|pip3?|git|wget|curl|unzip|tar"
)
_GPU_PROGRAM = re.compile(r"i?python[\d.]*|torchrun|accelerate|deepspeed|jupyter|srun|mpirun|.*\.py")
_TAKE_ASSIGNMENTS = ("env", "sudo", "make", "eval")
_TAKE_A_PROGRAM = ("nohup", "exec", "nice", "timeout", "srun", "mpirun", "setsid", "taskset")
_EXPORT_IT = f"write export {CUDA}=NUMBERS, with no blank in it"


@dataclass
class _Assignment:
    line: int
    value: InForce
    exported: bool
    sure: bool
    after: int | None  # the line of the last GPU program before it
    reached: bool = False  # a program has run under it
    passed_on: bool = False  # it has been handed on by name
    in_subshell: bool = False


@dataclass
class _Scope:
    current: _Assignment | None = None
    exported: bool = False
    in_force: InForce = OUTSIDE


class ShellReader:
    """`ends` says why this shell's exports end with it, and what to do instead, if they do."""

    def __init__(self, trace: Trace, outer: InForce = OUTSIDE, ends: tuple[str, str] | None = None) -> None:
        self.trace, self.ends = trace, ends
        self.scopes = [_Scope(in_force=outer)]
        self.assignments: list[_Assignment] = []
        self.variables: dict[str, str | None] = {}
        self.exports_all = self.is_csh = self.asks_for_mask = self.follows_test = False
        self.conditions = 0
        self.last_program: int | None = None
        self.ran_program = False
        self.text = ""

    def read(self, text: str, first_line: int = 1) -> None:
        self.text = text
        self.is_csh = bool(re.match(r"#!.*csh", text))
        for command in commands(text, first_line):
            alone = command.end in ("|", "&", "|&")  # each runs in a subshell
            if alone:
                self._enter()
            self._command(command)
            if alone or (command.end == ")" and len(self.scopes) > 1):
                self._leave()
            elif command.end == "(":
                self._enter()
            self.follows_test = command.end in ("&&", "||")
            self.asks_for_mask &= self.follows_test or self.conditions > 0
        for assignment in self.assignments:
            self._report(assignment)

    @property
    def scope(self) -> _Scope:
        return self.scopes[-1]

    def _enter(self) -> None:
        self.scopes.append(_Scope(**vars(self.scope)))

    def _leave(self) -> None:
        inner = self.scopes.pop().current
        if inner and inner is not self.scope.current:
            inner.in_subshell = True

    def _report(self, assignment: _Assignment) -> None:
        line, value = assignment.line, assignment.value
        is_last = assignment is self.assignments[-1]
        fields = {**value._asdict(), "sure": assignment.sure}
        if assignment.passed_on and not assignment.reached:
            return
        if not assignment.reached and assignment.in_subshell:
            self.trace.ineffective(
                line, "it is set in a subshell, which ends at once", "export it in the main shell"
            )
        elif not assignment.reached and self.ends and (assignment.exported or not self.ran_program):
            self.trace.ineffective(line, *self.ends)
        elif not assignment.exported:
            detail = "without export, it is a variable of the shell alone"
            self.trace.add("mask", line, unexported=True, detail=detail, fix=_EXPORT_IT, **fields)
        elif not assignment.reached and assignment.after and is_last:
            detail = f"the program on line {assignment.after} has started by then"
            self.trace.add("late", line, detail=detail, fix=f"move it above line {assignment.after}")
        else:
            fix = f"delete it, or make it a default: {CUDA}=${{{CUDA}:-{value.mask or 'NUMBERS'}}}"
            self.trace.add("mask", line, fix="delete it" if value.inherits else fix, **fields)

    def _command(self, command: Command) -> None:
        words = list(command.words)
        while words and _KEYWORDS.fullmatch(words[0]):
            self._keyword(words.pop(0))
        lines = command.lines[len(command.words) - len(words) :]
        if not words or self._is_misspoken(words, lines[0]):
            return
        name, rest = words[0], words[1:]
        if name in ("export", "declare", "typeset", "local", "readonly"):
            self._declare(rest, lines[0], name == "export" or any(re.fullmatch(r"-\w*x\w*", w) for w in rest))
        elif name == "setenv" and len(rest) == 2:
            self._assign(rest[0], rest[1], lines[0], exported=True)
        elif name == "unset" and CUDA in rest:
            self.scopes[-1] = _Scope(in_force=UNKNOWN)
        elif name == "set" and any(re.fullmatch(r"[-+]\w*a\w*|allexport", word) for word in rest):
            self.exports_all = rest[0].startswith("-")
        elif name == "for" and len(rest) > 2:  # the last value, which is the highest as people count
            self.variables[rest[0]] = value_of(re.sub(r"\{\d+\.\.(\d+)\}", r"\1", rest[-1]), self.variables)
        elif name in ("[", "[[", "test", "case"):
            self.conditions += name == "case"
            self.asks_for_mask |= CUDA in " ".join(rest)
        else:
            self._simple(words, lines)

    def _keyword(self, word: str) -> None:
        self.conditions = max(self.conditions + (word == "if") - (word in ("fi", "esac")), 0)
        current = self.scope.current
        if (
            word in ("else", "elif", "fi", "esac")
            and current
            and not (current.sure or current.value.inherits)
        ):
            self.scope.in_force = UNKNOWN

    def _is_misspoken(self, words: list[str], line: int) -> bool:
        """An assignment in the syntax of some other shell or language."""
        said = " ".join(words)
        name = r"(?:export |set |setx )?(?:\$env:|\$)?" + CUDA
        if re.match(rf"(?:export )?{CUDA}(?: =|= [\"']?[\d-])", said):
            detail = "a blank beside = makes it something other than an assignment"
        elif re.match(rf"(?:export )?{CUDA}=(?:\d+,)+ \d", said):
            detail = "the blank after the comma ends the value"
        elif re.match(rf"export {CUDA} [\"']?\d", said):
            detail = "there is no = between the name and the value"
        elif re.match(name + r"\b ?[=\d]", said) and re.match(r"(?:export )?\$|set", said):
            detail = "that is not how this shell sets an environment variable"
        elif words[:2] == ["setenv", CUDA] and not self.is_csh:
            detail = "setenv belongs to csh, and this is not a csh script"
        else:
            return False
        self.trace.ineffective(line, detail, f"write setenv {CUDA} NUMBERS" if self.is_csh else _EXPORT_IT)
        self.scope.in_force = UNKNOWN
        return True

    def _declare(self, words: list[str], line: int, exported: bool) -> None:
        if any(word.startswith(CUDA + "=") for word in words) and any(map(_GPU_PROGRAM.fullmatch, words)):
            detail = "export takes the program for the name of a variable, and does not run it"
            self.trace.ineffective(line, detail, "leave out export, or put the program on a line of its own")
            return
        for word in words:
            if match := _ASSIGNMENT.fullmatch(word) or _ASSIGNMENT.fullmatch(
                value_of(word, self.variables) or ""
            ):
                self._assign(match[1], match[2], line, exported)
            elif word == CUDA and exported:
                self.scope.exported = True
                if self.scope.current:
                    self.scope.current.exported = True
                    self.scope.in_force = self.scope.current.value

    def _assign(self, name: str, word: str, line: int, exported: bool) -> None:
        value = value_of(word, self.variables)
        self.variables[name] = value if not self.conditions else None
        self.trace.sets_order |= (name, value) == (ORDER, BUS_ORDER)
        if not self.trace.is_mask(name):
            if not re.search(rf"\$\{{?{re.escape(name)}\b", self.text):
                self.trace.check_name(name, line)
            return
        scope, default = self.scope, _DEFAULT.fullmatch(word)
        if scope.current and CUDA in word:
            scope.current.passed_on = True
        in_force = InForce(value, self.asks_for_mask or (value is None and CUDA in word))
        if default:
            in_force = InForce(value_of(default[1], self.variables))
        scope.exported |= exported or self.exports_all
        sure = not (self.conditions or self.follows_test)
        scope.current = _Assignment(line, in_force, scope.exported, sure, self.last_program)
        scope.in_force = in_force if scope.exported and in_force != OUTSIDE else UNKNOWN
        self.assignments.append(scope.current)

    def _simple(self, words: list[str], lines: list[int]) -> None:
        """`NAME=VALUE... PROGRAM ARGUMENT...`, where env and sudo take more assignments."""
        start, assigned = 0, []
        while start < len(words):
            word = words[start]
            if match := _ASSIGNMENT.fullmatch(word):
                assigned.append((match[1], match[2], lines[start]))
            elif not (word in _TAKE_ASSIGNMENTS or (start and word[0] == "-") or _wraps_env(words, start)):
                break
            start += 1
        if start == len(words):
            for name, word, line in assigned:
                self._assign(name, word, line, exported=False)
            return
        program = os.path.basename(words[start])
        own = next((line for name, _, line in assigned if self.trace.is_mask(name)), None)
        if own and (lost := _loses_the_mask(words, start)):
            self.trace.ineffective(own, *lost)
            return
        outer, variables = self.scope, dict(self.variables)
        self._enter()
        for name, word, line in assigned:
            self._assign(name, word, line, exported=True)
        if not _INERT.fullmatch(program) or own:
            if outer.current and f"${CUDA}" in " ".join(words).replace("${", "$"):
                outer.current.passed_on = True
            self._run(program, words[start + 1 :], lines[start:])
        self._leave()
        self.variables = variables

    def _run(self, program: str, arguments: list[str], lines: list[int]) -> None:
        scope, self.ran_program = self.scope, True
        if scope.current and scope.current.exported:
            scope.current.reached = True
        if _GPU_PROGRAM.fullmatch(program):
            self.last_program = lines[0]
        if program in ("sh", "bash", "zsh") and "-c" in arguments[:-1]:
            at = arguments.index("-c") + 1
            ends = (f"it is set in a {program} that ends at once", "export it in the main shell")
            ShellReader(self.trace, scope.in_force, ends).read(
                value_of(arguments[at], {}) or "", lines[at + 1]
            )
            return
        values = [value_of(word, self.variables) or "" for word in arguments]
        for before, word, line in zip([program, *values], values, lines[1:], strict=False):
            name, _, value = word.partition("=")
            if (
                value
                and resembles_mask(name)
                and not before.startswith("-")
                and before not in _TAKE_ASSIGNMENTS
            ):
                if _GPU_PROGRAM.fullmatch(program) or program in _TAKE_A_PROGRAM:
                    detail = f"after {program}, it is an argument and not an assignment"
                    self.trace.ineffective(line, detail, f"put it in front of {program}")
            elif program not in ("docker", "podman", "ssh", "sbatch", "srun", "gpuprofile"):
                self._argument(*((name, value) if value else (before, word)), line)

    def _argument(self, option: str, value: str, line: int) -> None:
        in_force = self.scope.in_force._asdict()
        if (number := device_number(value)) is not None:
            self.trace.add("device", line, index=number, detail=value, **in_force)
        elif re.fullmatch(r"--nproc[-_]per[-_]node", option) and re.fullmatch(r"[0-9]{1,4}", value):
            detail, fix = f"the last of {option} {value}", "start one process for each visible card"
            self.trace.add("device", line, index=int(value) - 1, detail=detail, fix=fix, **in_force)


def _wraps_env(words: list[str], at: int) -> bool:
    return words[at] in _TAKE_A_PROGRAM and words[at + 1 : at + 2] == ["env"]


def _loses_the_mask(words: list[str], start: int) -> tuple[str, str] | None:
    """Why a mask in front of this program comes to nothing, and the fix."""
    program = os.path.basename(words[start])
    place = next(at for at, word in enumerate(words) if word.upper().startswith(CUDA + "="))
    if "sudo" in words[place:start] and not any(re.match(r"-\w*E|--preserve-env", w) for w in words[:start]):
        return "sudo clears the environment", "put it after sudo"
    if program in ("docker", "podman") and "run" in words and CUDA not in " ".join(words[start:]):
        return (
            f"{program} passes no variable into the container",
            f"gpuprofile run gpu:N -- {program} run ...",
        )
    if program == "\\ ":
        return "a blank follows the backslash, so the line is not continued", "remove that blank"
    inert = _INERT.fullmatch(program) and program not in ("source", ".", "nvidia-smi", "printenv")
    if inert or words[start : start + 2] in (["conda", "activate"], ["source", "activate"]):
        return f"in front of a command, it holds for that one alone, and here that is {program}", _EXPORT_IT
    return None
