"""Follows the mask through a shell script, from each assignment to the programs that it reaches."""

import itertools
import os
import re
from dataclasses import replace

from gpuprofile.doctor.scripts.shell import slips
from gpuprofile.doctor.scripts.shell.flow import KEYWORDS, Flow
from gpuprofile.doctor.scripts.shell.launchers import Argument, Wanted, wanted_by
from gpuprofile.doctor.scripts.shell.masks import History, MaskAssignment, Scope, ShellStart
from gpuprofile.doctor.scripts.shell.words import SimpleCommand, Variables, commands, value_of
from gpuprofile.doctor.scripts.trace import (
    NUMBERS,
    OUTSIDE,
    UNKNOWN,
    WATCHED,
    InForce,
    Trace,
    resembles_mask,
    written_value,
)
from gpuprofile.hardware.masks import BUS_ORDER
from gpuprofile.hook import CUDA, ORDER

_ASSIGNMENT = re.compile(r"(?s)([A-Za-z_]\w*)=(.*)")
_DEFAULT = re.compile(rf"\"?\$\{{{CUDA}:?[-=](.*)\}}\"?")
_PYTHON_PROGRAM = re.compile(r"i?python[\d.]*|torchrun|accelerate|deepspeed|jupyter|.*\.py")
_GPU_PROGRAM = re.compile(_PYTHON_PROGRAM.pattern + "|srun|mpirun")
_TAKES_TIME = re.compile(_GPU_PROGRAM.pattern + "|wait|sleep|tail")
_CHOOSES = re.compile(r"(?:\S*/|eval \W*)?gpuprofile (?:use|set|unset|env)\b")
_CHOICE = "GPUPROFILE"
_VULKAN = (
    "Ollama from 0.30 reaches hidden cards through Vulkan, unless OLLAMA_VULKAN=0; its version is not known"
)
_TAKE_ASSIGNMENTS = ("env", "sudo", "make", "eval")
_RUN_ELSEWHERE = ("docker", "podman", "ssh", "sbatch", "srun", "gpuprofile")  # or with other cards
_TAKE_A_PROGRAM = ("nohup", "exec", "nice", "timeout", "srun", "mpirun", "setsid", "taskset")


class ShellReader:
    def __init__(self, trace: Trace, text: str, outer: Scope, start: ShellStart) -> None:
        self.trace, self.text, self.start = trace, text, start
        self.scopes = [outer]
        self.flow = Flow(text, start.sure)
        self.variables = Variables(text)
        self.history = History()

    def read(self) -> bool:
        """Returns whether the shell runs a program. Raises ScriptSyntaxError."""
        for command in commands(self.text, self.start.line):
            alone = command.end in ("|", "&", "|&")  # each runs in a subshell
            if alone:
                self._enter()
            self._command(command)
            if alone or (command.end == ")" and len(self.scopes) > 1):
                self._leave()
            elif command.end == "(":
                self._enter()
            self.flow.after(command)
            self.history.after(command, any(map(_TAKES_TIME.fullmatch, command.words)), self.scope.current)
        for assignment in self.history.assignments:
            self.history.report(self.trace, assignment, self.start)
        return self.history.ran_program

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    def _value(self, word: str) -> str | None:
        """In a function, the arguments are its caller's, so their defaults say nothing."""
        arguments = dict.fromkeys("123456789") if self.flow.in_function else {}
        return value_of(word, self.variables.values.new_child(arguments))

    def _enter(self) -> None:
        self.scopes.append(replace(self.scope, watched=dict(self.scope.watched)))

    def _leave(self) -> None:
        inner = self.scopes.pop().current
        if inner and inner is not self.scope.current:
            inner.in_subshell = True

    def _command(self, command: SimpleCommand) -> None:
        words = command.words[self.flow.definition(command.words, command.end) :]
        while words and KEYWORDS.fullmatch(words[0]):
            self._keyword(words.pop(0))
        lines = command.lines[len(command.words) - len(words) :]
        if not words:
            return
        words, lines = self.variables.spliced(words, lines)
        if slip := slips.misspoken(words, self.text):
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
            self.variables.exports_all = rest[0].startswith("-")
        elif name == "for" and len(rest) > 2:  # the last value, which is the highest as people count
            last = re.sub(r"\{\d+\.\.(\d+)\}", r"\1", rest[-1])
            self.variables.values[rest[0]] = value_of(last, self.variables.values)
        elif name in ("[", "[[", "test", "case"):
            self.flow.keyword(name)
            self.flow.asks_for_mask |= CUDA in " ".join(rest)
        else:
            self._simple(words, lines)

    def _keyword(self, word: str) -> None:
        self.flow.keyword(word)
        current = self.scope.current
        is_doubtful = current and not (current.sure or current.value.inherits)
        if is_doubtful and word in ("else", "elif", "fi", "esac"):
            self.scope.in_force = UNKNOWN

    def _unset(self, names: list[str], line: int) -> None:
        scope = self.scope
        scope.watched = {name: kept for name, kept in scope.watched.items() if name not in names}
        if _CHOICE in names:
            scope.choice = ""
        if CUDA in names:
            scope.current = MaskAssignment(line, UNKNOWN, True, self.flow.sure, None, removes=True)
            scope.exported, scope.in_force = False, UNKNOWN
            self.history.assignments.append(scope.current)

    def _declare(self, words: list[str], line: int, exported: bool) -> None:
        if any(word.startswith(CUDA + "=") for word in words) and any(map(_GPU_PROGRAM.fullmatch, words)):
            detail = "export takes the program for the name of a variable, and does not run it"
            self.trace.ineffective(line, detail, "leave out export, or put the program on a line of its own")
            return
        for word in words:
            expanded = value_of(word, self.variables.values) or ""
            if match := _ASSIGNMENT.fullmatch(word) or _ASSIGNMENT.fullmatch(expanded):
                self._assign(match[1], match[2], line, exported)
            elif word in (_CHOICE, *WATCHED) and exported:
                self._assign(word, f"${word}", line, exported)
            elif word == CUDA and exported:
                self.scope.exported = True
                if self.scope.current and not self.scope.current.removes:
                    self.scope.current.exported = True
                    self.scope.in_force = self.scope.current.value

    def _assign(self, name: str, word: str, line: int, exported: bool) -> None:
        value, scope, history = self._value(word), self.scope, self.history
        exported |= self.variables.exports_all
        self.variables.note_words(name, "" if self.flow.conditions or CUDA in word else word, self._value)
        self.variables.values[name] = value if not self.flow.conditions else None
        self.trace.sets_order |= (name, value) == (ORDER, BUS_ORDER)
        if not self.trace.is_mask(name):
            self._assign_other(name, word, line, exported)
            return
        default = _DEFAULT.fullmatch(word)
        if scope.current and CUDA in word:
            scope.current.passed_on = True
        in_force = InForce(value, self.flow.asks_for_mask or (value is None and CUDA in word))
        if default:
            in_force = InForce(self._value(default[1]))
        elif word.strip('"${}') in self.variables.copies:
            in_force = OUTSIDE
        scope.exported |= exported
        scope.current = MaskAssignment(line, in_force, scope.exported, self.flow.sure, history.last_program)
        scope.current.restores = (not value or "$" in word) and history.mask_was_used
        scope.current.restores |= in_force == OUTSIDE and history.ran_program
        scope.in_force = in_force if scope.exported and in_force != OUTSIDE else UNKNOWN
        self.history.assignments.append(scope.current)

    def _assign_other(self, name: str, word: str, line: int, exported: bool) -> None:
        value, scope = self._value(word), self.scope
        self.variables.copies.discard(name)
        if re.fullmatch(rf'"?\$\{{?{CUDA}(?::?-)?\}}?"?', word) and scope.in_force == OUTSIDE:
            self.variables.copies.add(name)
        if name == _CHOICE and (exported or scope.choice is not None):
            scope.choice = self.variables.values[name] or ""
        elif name in WATCHED and exported:
            scope.watched[name] = (value, line, self.flow.sure)
        elif name not in self.variables.read:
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
        if own and (lost := slips.loses_the_mask(words, start)):
            masks = [self._value(word) for name, word, _ in assigned if self.trace.is_mask(name)]
            self.trace.ineffective(own, *lost, masks[-1])
            return
        if not own and slips.sudo_clears(words[:start]):
            self._under_sudo(words[start], lines[start])
            return
        outer, self.variables.values = self.scope, self.variables.values.new_child()
        self._enter()
        for name, word, line in assigned:
            self._assign(name, word, line, exported=True)
        if CUDA in words[:start]:  # env -u
            self._unset([CUDA], lines[0])
        if self.scope.current and self.scope.current is not outer.current:
            self.scope.current.in_front = True
        if not slips.INERT.fullmatch(program) or own:
            if outer.current and f"${CUDA}" in " ".join(words).replace("${", "$"):
                outer.current.passed_on = True
            self._run(program, words[start + 1 :], lines[start:])
        self._leave()
        self.variables.values = self.variables.values.parents

    def _under_sudo(self, program: str, line: int) -> None:
        """An exported mask is lost. That matters to a job, and not to `sudo apt`."""
        current, self.history.ran_program = self.scope.current, True
        is_job = _GPU_PROGRAM.fullmatch(os.path.basename(program)) or program.startswith("./")
        if is_job and current and current.exported and not current.removes:
            current.passed_on = True
            detail = f"sudo on line {line} clears the environment"
            fix = f"write sudo {CUDA}={NUMBERS} ..."
            self.trace.ineffective(current.line, detail, fix, current.value.mask)

    def _run(self, program: str, arguments: list[str], lines: list[int]) -> None:
        scope, self.history.ran_program = self.scope, True
        words = [program, *(os.path.basename(word) for word in arguments)]
        to_python = any(map(_PYTHON_PROGRAM.fullmatch, words))
        self.history.program_lines.add(lines[0])
        if scope.current and (service := slips.only_asks_a_service([program, *arguments], self.text)):
            scope.current.service = service
        elif scope.current and scope.current.exported:
            if program == "ollama" and "OLLAMA_VULKAN" not in self.text and _VULKAN not in self.trace.unread:
                self.trace.unread.append(_VULKAN)
            scope.current.reached = self.history.mask_was_used = True
            scope.current.to_python &= to_python or "gpuprofile" in words
        for name, (text, line, sure) in scope.watched.items():
            if text is not None:
                removal = f"remove {name}={text}" if line in self.history.program_lines else "delete the line"
                fields = {"name": name, "value": text, "sure": sure, "removal": removal}
                self.trace.add("variable", line, to_python=to_python, **fields)
        if _GPU_PROGRAM.fullmatch(program):
            self.history.last_program = lines[0]
        if program in ("sh", "bash", "zsh") and "-c" in arguments[:-1]:
            at = arguments.index("-c") + 1
            ends = (f"it is set in a {program} that ends at once", slips.EXPORT_IN_MAIN)
            outer = Scope(in_force=scope.in_force, choice=scope.choice)
            start = self.start._replace(line=lines[at + 1], sure=self.flow.sure, ends=ends)
            ShellReader(self.trace, value_of(arguments[at], {}) or "", outer, start).read()
        else:
            self._arguments(words, arguments, lines, to_python)

    def _arguments(self, words: list[str], arguments: list[str], lines: list[int], to_python: bool) -> None:
        """`words` are the program's name, and the arguments without their folders."""
        scope, program = self.scope, words[0]
        values = [self._value(word) or "" for word in arguments]
        if ("gpuprofile", "run") in itertools.pairwise(words):
            asked = values[words.index("run") :][:1]
            scope.choice = "".join(word for word in asked if not word.startswith("-"))
            scope.is_request = True
            # Its own arguments count among all the cards, so only the command's are read.
            own = values.index("--") if "--" in values else words.index("run") + 1
            values[:own] = [""] * own
        given = []
        for before, word, line in zip([program, *values], values, lines[1:], strict=False):
            name, _, value = word.partition("=")
            if value and resembles_mask(name) and not (before.startswith("-") or before in _TAKE_ASSIGNMENTS):
                if _GPU_PROGRAM.fullmatch(program) or program in _TAKE_A_PROGRAM:
                    detail = f"after {program}, it is an argument and not an assignment"
                    self.trace.ineffective(line, detail, f"put it in front of {program}")
            elif program not in _RUN_ELSEWHERE or scope.is_request:
                given.append(Argument(name, value, line) if value else Argument(before, word, line))
        for wanted in wanted_by(program, given):
            self._want(wanted, to_python)
        for option, backend, line in given:
            if option == "--device" and backend.partition(":")[0] in ("cuda", "mps"):
                self.trace.add("backend", line, name=backend.partition(":")[0], sure=False)

    def _want(self, wanted: Wanted, to_python: bool) -> None:
        scope, listed = self.scope, ",".join(map(str, wanted.cards))
        own = scope.in_force.mask if not scope.in_force.inherits else None
        if wanted.discards_mask and scope.current and own and set(listed.split(",")) - set(own.split(",")):
            detail = f"{wanted.detail} on line {wanted.line} sets the mask to {listed} in its place"
            self.trace.ineffective(scope.current.line, detail, "leave that option out")
        self.trace.add(
            "device",
            wanted.line,
            index=max(wanted.cards),
            detail=wanted.detail,
            value=listed if wanted.discards_mask else "",
            is_count=wanted.is_count,
            discards_mask=wanted.discards_mask,
            choice=scope.choice,
            is_request=scope.is_request,
            sure=self.flow.sure,
            at_least=self.start.at_least,
            to_python=to_python,
            **scope.in_force._asdict(),
        )


def _leads_to_a_program(words: list[str], at: int) -> bool:
    """`env`, `sudo` or the like, or an option of theirs."""
    word = words[at]
    is_option = at > 0 and (word[0] == "-" or words[at - 1] in ("-u", "-g", "--user", "--unset"))
    passes_on = word in _TAKE_A_PROGRAM and words[at + 1 : at + 2] in (["env"], ["sudo"])
    return word in _TAKE_ASSIGNMENTS or is_option or passes_on
