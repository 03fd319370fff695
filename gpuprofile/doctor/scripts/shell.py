"""Follows the mask through a shell script, from each assignment to the programs that it reaches."""

import itertools
import os
import re
from dataclasses import dataclass, field, replace

from gpuprofile.doctor.scripts.shell_flow import KEYWORDS, Flow
from gpuprofile.doctor.scripts.shell_slips import EXPORT_IT, INERT, loses_the_mask, misspoken, sudo_clears
from gpuprofile.doctor.scripts.shell_words import Command, commands, value_of
from gpuprofile.doctor.scripts.trace import (
    NUMBERS,
    OUTSIDE,
    UNKNOWN,
    WATCHED,
    InForce,
    Trace,
    device_number,
    filled,
    resembles_mask,
    written_value,
)
from gpuprofile.hardware.masks import BUS_ORDER
from gpuprofile.startup import CUDA, ORDER

_ASSIGNMENT = re.compile(r"(?s)([A-Za-z_]\w*)=(.*)")
_DEFAULT = re.compile(rf"\"?\$\{{{CUDA}:?[-=](.*)\}}\"?")
_PYTHON_PROGRAM = re.compile(r"i?python[\d.]*|torchrun|accelerate|deepspeed|jupyter|.*\.py")
_GPU_PROGRAM = re.compile(_PYTHON_PROGRAM.pattern + "|srun|mpirun")
_CHOOSES = re.compile(r"(?:\S*/|eval \W*)?gpuprofile (?:use|set|unset|env)\b")
_CHOICE = "GPUPROFILE"
_TAKE_ASSIGNMENTS = ("env", "sudo", "make", "eval")
_TAKE_A_PROGRAM = ("nohup", "exec", "nice", "timeout", "srun", "mpirun", "setsid", "taskset")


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
    removes: bool = False
    restores: bool = False  # if no program follows, it only puts things back
    to_python: bool = True  # every program that has run under it is a Python


@dataclass
class _Scope:
    current: _Assignment | None = None
    exported: bool = False
    in_force: InForce = OUTSIDE
    choice: str | None = None  # as in `Step`
    is_request: bool = False
    watched: dict[str, tuple[str | None, int, bool]] = field(default_factory=dict)  # value, line, sure


class ShellReader:
    """`ends` says why this shell's exports end with it, and what to do instead, if they do."""

    def __init__(self, trace: Trace, outer: InForce = OUTSIDE, ends: tuple[str, str] | None = None) -> None:
        self.trace, self.ends = trace, ends
        self.scopes = [_Scope(in_force=outer)]
        self.assignments: list[_Assignment] = []
        self.variables: dict[str, str | None] = {CUDA: None}
        self.copies: set[str] = set()  # the variables that keep the mask from outside
        self.exports_all = self.is_csh = self.asks_for_mask = False
        self.last_program: int | None = None
        self.ran_program = False
        self.text, self.flow = "", Flow("")
        self.starts_surely, self.at_least = True, 0

    def read(self, text: str, first_line: int = 1, sure: bool = True, at_least: int = 0) -> None:
        """`sure` and `at_least` say whether this shell is started at all, as in `Step`."""
        self.text, self.flow = text, Flow(text)
        self.starts_surely, self.at_least = sure, at_least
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
            self.flow.after(command)
            self.asks_for_mask &= self.flow.follows_test or self.flow.conditions > 0
        for assignment in self.assignments:
            self._report(assignment)

    @property
    def scope(self) -> _Scope:
        return self.scopes[-1]

    @property
    def sure(self) -> bool:
        return self.starts_surely and self.flow.sure

    def _value(self, word: str) -> str | None:
        """In a function, the arguments are its caller's, so their defaults say nothing."""
        arguments = dict.fromkeys("123456789") if self.flow.in_function else {}
        return value_of(word, self.variables | arguments)

    def _enter(self) -> None:
        self.scopes.append(replace(self.scope, watched=dict(self.scope.watched)))

    def _leave(self) -> None:
        inner = self.scopes.pop().current
        if inner and inner is not self.scope.current:
            inner.in_subshell = True

    def _report(self, assignment: _Assignment) -> None:
        line, value = assignment.line, assignment.value
        is_last = assignment is self.assignments[-1]
        fields = {**value._asdict(), "sure": assignment.sure, "at_least": self.at_least}
        if (assignment.passed_on or assignment.restores or assignment.removes) and not assignment.reached:
            return
        if not assignment.reached and assignment.in_subshell:
            self.trace.ineffective(
                line, "it is set in a subshell, which ends at once", "export it in the main shell"
            )
        elif not assignment.reached and self.ends and (assignment.exported or not self.ran_program):
            self.trace.ineffective(line, *self.ends, value.mask)
        elif not assignment.exported:
            detail = "without export, it is a variable of the shell alone"
            fix = filled(EXPORT_IT, value.mask)
            self.trace.add("mask", line, unexported=True, detail=detail, fix=fix, **fields)
        elif not assignment.reached and assignment.after and is_last:
            detail = f"the program on line {assignment.after} has started by then"
            self.trace.add("late", line, detail=detail, fix=f"move it above line {assignment.after}")
        else:
            to_python = assignment.reached and assignment.to_python
            self.trace.add("mask", line, removes=assignment.removes, to_python=to_python, **fields)

    def _command(self, command: Command) -> None:
        words = command.words[self.flow.definition(command.words, command.end) :]
        while words and KEYWORDS.fullmatch(words[0]):
            self._keyword(words.pop(0))
        lines = command.lines[len(command.words) - len(words) :]
        if not words:
            return
        if slip := misspoken(words, self.is_csh):
            self.trace.ineffective(lines[0], *slip, written_value(" ".join(words)))
            self.scope.in_force = UNKNOWN
            return
        if _CHOOSES.match(" ".join(words)):
            self.scope.choice = ""
        name, rest = words[0], words[1:]
        if name in ("export", "declare", "typeset", "local", "readonly"):
            self._declare(rest, lines[0], name == "export" or any(re.fullmatch(r"-\w*x\w*", w) for w in rest))
        elif name == "setenv" and len(rest) == 2:
            self._assign(rest[0], rest[1], lines[0], exported=True)
        elif name == "unset":
            self._unset(rest, lines[0])
        elif name == "set" and any(re.fullmatch(r"[-+]\w*a\w*|allexport", word) for word in rest):
            self.exports_all = rest[0].startswith("-")
        elif name == "for" and len(rest) > 2:  # the last value, which is the highest as people count
            self.variables[rest[0]] = value_of(re.sub(r"\{\d+\.\.(\d+)\}", r"\1", rest[-1]), self.variables)
        elif name in ("[", "[[", "test", "case"):
            self.flow.keyword(name)
            self.asks_for_mask |= CUDA in " ".join(rest)
        else:
            self._simple(words, lines)

    def _keyword(self, word: str) -> None:
        self.flow.keyword(word)
        current = self.scope.current
        if (
            word in ("else", "elif", "fi", "esac")
            and current
            and not (current.sure or current.value.inherits)
        ):
            self.scope.in_force = UNKNOWN

    def _unset(self, names: list[str], line: int) -> None:
        scope = self.scope
        scope.watched = {name: kept for name, kept in scope.watched.items() if name not in names}
        if _CHOICE in names:
            scope.choice = ""
        if CUDA in names:
            scope.current = _Assignment(line, UNKNOWN, True, self.sure, None, removes=True)
            scope.exported, scope.in_force = False, UNKNOWN
            self.assignments.append(scope.current)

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
            elif word in (_CHOICE, *WATCHED) and exported:
                self._assign(word, f"${word}", line, exported)
            elif word == CUDA and exported:
                self.scope.exported = True
                if self.scope.current and not self.scope.current.removes:
                    self.scope.current.exported = True
                    self.scope.in_force = self.scope.current.value

    def _assign(self, name: str, word: str, line: int, exported: bool) -> None:
        value, scope = self._value(word), self.scope
        self.variables[name] = value if not self.flow.conditions else None
        self.trace.sets_order |= (name, value) == (ORDER, BUS_ORDER)
        if not self.trace.is_mask(name):
            self._assign_other(name, word, line, exported or self.exports_all)
            return
        default = _DEFAULT.fullmatch(word)
        if scope.current and CUDA in word:
            scope.current.passed_on = True
        in_force = InForce(value, self.asks_for_mask or (value is None and CUDA in word))
        if default:
            in_force = InForce(self._value(default[1]))
        elif word.strip('"${}') in self.copies:
            in_force = OUTSIDE
        scope.exported |= exported or self.exports_all
        restores = (not value or "$" in word) and any(earlier.reached for earlier in self.assignments)
        restores |= in_force == OUTSIDE and self.ran_program
        scope.current = _Assignment(
            line, in_force, scope.exported, self.sure, self.last_program, restores=restores
        )
        scope.in_force = in_force if scope.exported and in_force != OUTSIDE else UNKNOWN
        self.assignments.append(scope.current)

    def _assign_other(self, name: str, word: str, line: int, exported: bool) -> None:
        value, scope = self._value(word), self.scope
        self.copies.discard(name)
        if re.fullmatch(rf'"?\$\{{?{CUDA}(?::?-)?\}}?"?', word) and scope.in_force == OUTSIDE:
            self.copies.add(name)
        if name == _CHOICE and (exported or scope.choice is not None):
            scope.choice = self.variables[name] or ""
        elif name in WATCHED and exported:
            scope.watched[name] = (value, line, self.sure)
        elif not re.search(rf"\$\{{?{re.escape(name)}\b", self.text):
            self.trace.check_name(name, value, line)

    def _simple(self, words: list[str], lines: list[int]) -> None:
        """`NAME=VALUE... PROGRAM ARGUMENT...`, where env and sudo take more assignments."""
        start, assigned = 0, []
        while start < len(words):
            word = words[start]
            if match := _ASSIGNMENT.fullmatch(word):
                assigned.append((match[1], match[2], lines[start]))
            elif not _leads_to_a_program(words, start):
                break
            start += 1
        if start == len(words):
            for name, word, line in assigned:
                self._assign(name, word, line, exported=False)
            return
        program = os.path.basename(words[start])
        own = next((line for name, _, line in assigned if self.trace.is_mask(name)), None)
        if own and (lost := loses_the_mask(words, start)):
            masks = [self._value(word) for name, word, _ in assigned if self.trace.is_mask(name)]
            self.trace.ineffective(own, *lost, masks[-1])
            return
        if not own and sudo_clears(words[:start]):
            self._under_sudo(words[start], lines[start])
            return
        outer, variables = self.scope, dict(self.variables)
        self._enter()
        for name, word, line in assigned:
            self._assign(name, word, line, exported=True)
        if CUDA in words[:start]:  # env -u
            self._unset([CUDA], lines[0])
        if not INERT.fullmatch(program) or own:
            if outer.current and f"${CUDA}" in " ".join(words).replace("${", "$"):
                outer.current.passed_on = True
            self._run(program, words[start + 1 :], lines[start:])
        self._leave()
        self.variables = variables

    def _under_sudo(self, program: str, line: int) -> None:
        """An exported mask is lost. That matters to a job, and not to `sudo apt`."""
        current, self.ran_program = self.scope.current, True
        is_job = _GPU_PROGRAM.fullmatch(os.path.basename(program)) or program.startswith("./")
        if is_job and current and current.exported and not current.removes:
            current.passed_on = True
            detail = f"sudo on line {line} clears the environment"
            self.trace.ineffective(
                current.line, detail, f"write sudo {CUDA}={NUMBERS} ...", current.value.mask
            )

    def _run(self, program: str, arguments: list[str], lines: list[int]) -> None:
        scope, self.ran_program = self.scope, True
        words = [program, *(os.path.basename(word) for word in arguments)]
        to_python = any(map(_PYTHON_PROGRAM.fullmatch, words))
        if scope.current and scope.current.exported:
            scope.current.reached = True
            scope.current.to_python &= to_python or "gpuprofile" in words
        for name, (text, line, sure) in scope.watched.items():
            if text is not None:
                self.trace.add("variable", line, name=name, value=text, sure=sure, to_python=to_python)
        if _GPU_PROGRAM.fullmatch(program):
            self.last_program = lines[0]
        if program in ("sh", "bash", "zsh") and "-c" in arguments[:-1]:
            at = arguments.index("-c") + 1
            ends = (f"it is set in a {program} that ends at once", "export it in the main shell")
            inner = ShellReader(self.trace, scope.in_force, ends)
            inner.scope.choice = scope.choice
            inner.read(value_of(arguments[at], {}) or "", lines[at + 1], self.sure, self.at_least)
            return
        values = [self._value(word) or "" for word in arguments]
        if ("gpuprofile", "run") in itertools.pairwise(words):
            asked = values[words.index("run") :][:1]
            scope.choice = "".join(word for word in asked if not word.startswith("-"))
            scope.is_request = True
            # Its own arguments count among all the cards, so only the command's are read.
            own = values.index("--") if "--" in values else words.index("run") + 1
            values[:own] = [""] * own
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
            elif (
                program not in ("docker", "podman", "ssh", "sbatch", "srun", "gpuprofile") or scope.is_request
            ):
                self._argument(*((name, value) if value else (before, word)), line)

    def _argument(self, option: str, value: str, line: int) -> None:
        scope = self.scope
        in_force = scope.in_force._asdict() | {"choice": scope.choice, "is_request": scope.is_request}
        in_force |= {"sure": self.sure, "at_least": self.at_least}
        if (number := device_number(value)) is not None:
            self.trace.add("device", line, index=number, detail=value, **in_force)
        elif re.fullmatch(r"--nproc[-_]per[-_]node", option) and re.fullmatch(r"[0-9]{1,4}", value):
            detail, fix = f"the last of {option} {value}", "start one process for each visible card"
            self.trace.add("device", line, index=int(value) - 1, detail=detail, fix=fix, **in_force)


def _leads_to_a_program(words: list[str], at: int) -> bool:
    """`env`, `sudo` or the like, or an option of theirs."""
    word = words[at]
    is_option = at > 0 and (word[0] == "-" or words[at - 1] in ("-u", "-g", "--user", "--unset"))
    return (
        word in _TAKE_ASSIGNMENTS
        or is_option
        or (word in _TAKE_A_PROGRAM and words[at + 1 : at + 2] in (["env"], ["sudo"]))
    )
