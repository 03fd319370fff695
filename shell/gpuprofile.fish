# The gpuprofile hook for fish 3 and later. It notices a change with builtins alone, then asks gpuprofile
# for the code to evaluate. `gpuprofile init` defines _gpuprofile_fast and _gpuprofile_program.

# Sets _gpuprofile_now to all that the answer depends on. Contents count, not times.
function _gpuprofile_look
    if test "$PWD" != "$_gpuprofile_folder"
        # By .. and not by $PWD: a project is above where a symlink leads.
        set -g _gpuprofile_folder $PWD
        set -g _gpuprofile_projects .gpuprofile.toml
        for slash in (builtin pwd -P 2>/dev/null | string match --all --regex /)
            set -a _gpuprofile_projects ../$_gpuprofile_projects[-1]
        end
    end
    set -l now
    for name in $_gpuprofile_names
        set -q $name; and set -a now $name "$$name"
    end
    for file in $_gpuprofile_files $_gpuprofile_projects
        test -e $file; or continue
        set -a now '<>'
        test -f $file -a -r $file; or continue
        # The bounds keep a huge file from stalling the prompt. Each NUL of UTF-16 ends a chunk.
        set -l fish_read_limit 1048577
        while not set -q now[8192]; and read --null --local chunk
            set -a now $chunk
        end <$file
    end
    set -g _gpuprofile_now "$now"
end

# Takes back what we set, for when gpuprofile has been uninstalled under this shell.
function _gpuprofile_withdraw
    for name in $_gpuprofile_names
        contains -- "$name=$$name" $_gpuprofile_undo; and set -eg $name
    end
    set -g _gpuprofile_undo
    set -eg GPUPROFILE_STATE
    set -eg GPUPROFILE_ACTIVE
end

function _gpuprofile_ask
    if not test -x $_gpuprofile_program
        _gpuprofile_withdraw
    else if test -d $_gpuprofile_fast[6]/gpuprofile
        command $_gpuprofile_fast $argv | source
    else
        command $_gpuprofile_program _sync fish $argv | source
    end
    _gpuprofile_look
    set -g _gpuprofile_seen $_gpuprofile_now
end

# fish keeps the last status across handlers. set, use and shell send the signal, so that the rest
# of their command line sees the change. direnv's handler may run after ours, hence fish_preexec.
function _gpuprofile_hook --on-event fish_prompt --on-event fish_preexec --on-variable PWD --on-signal URG
    _gpuprofile_look
    if test "$_gpuprofile_now" != "$_gpuprofile_seen"
        or test -n "$GPUPROFILE_ACTIVE" -a ! -x "$_gpuprofile_program"
        _gpuprofile_ask prompt
    end
end

function _gpuprofile_complete
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -lx COMP_CWORD (count $words)
    set -lx COMP_WORDS "$words "(commandline --current-token)
    _GPUPROFILE_COMPLETE=complete_bash command $_gpuprofile_program 2>/dev/null
end
complete --erase --command gpuprofile
complete --command gpuprofile --arguments '(_gpuprofile_complete)'

set -gx GPUPROFILE_SHELL fish:$fish_pid
_gpuprofile_ask start
