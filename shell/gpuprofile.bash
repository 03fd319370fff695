# The gpuprofile hook for bash 3.2 and later. It notices a change with builtins alone, then asks
# gpuprofile for the code to evaluate. `gpuprofile init` defines the two variables named here.
# shellcheck shell=bash disable=SC2154 # _gpuprofile_fast and _gpuprofile_program

# Notes all that the answer depends on: variables, and files by their contents, not their times.
_gpuprofile_look() {
    local file folder
    if [[ ${PWD-} != "${_gpuprofile_folder-.}" ]]; then
        # By .. and not by $PWD: a project is above where a symlink leads.
        _gpuprofile_folder=${PWD-} folder=. _gpuprofile_projects=(./.gpuprofile.toml)
        while [[ -d $folder/.. && ! $folder -ef $folder/.. ]]; do
            folder=$folder/..
            _gpuprofile_projects+=("$folder/.gpuprofile.toml")
        done
    fi
    _gpuprofile_look_at_variables
    _gpuprofile_texts=:
    for file in "${_gpuprofile_files[@]}"; do
        [[ -e $file ]] && _gpuprofile_read "$file" "$file"
    done
    _gpuprofile_stores=$_gpuprofile_texts
    for file in "${_gpuprofile_projects[@]}"; do
        [[ -e $file ]] && _gpuprofile_read "$file" && [[ -O $file ]] && break # another user's may not count
    done
    return 0
}

# Takes the path and a label. A project file has none: it counts the same from any depth.
_gpuprofile_read() {
    local chunk chunks=0
    _gpuprofile_texts+="<${2-}>"
    [[ -f $1 && -r $1 ]] || return 0
    # Each NUL of UTF-16 ends a chunk. The bounds keep a huge file from stalling the prompt.
    while IFS= builtin read -r -d '' -n 65536 chunk; do
        _gpuprofile_texts+=$chunk
        chunks=$((chunks + 1 + ${#chunk} / 32))
        [[ $chunks -lt 32768 ]] || break
    done <"$1"
    _gpuprofile_texts+=$chunk
}

# One assignment is quicker than a loop over the names, and each prompt pays for it.
_gpuprofile_watch_variables() {
    local name all=
    for name in "${_gpuprofile_names[@]}"; do
        all+="\${$name+=}\${$name-};"
    done
    builtin eval "_gpuprofile_look_at_variables() { _gpuprofile_values=\"$all\"; }"
}

# Takes back what we set, without asking.
_gpuprofile_withdraw() {
    local pair name
    for pair in ${_gpuprofile_undo[@]+"${_gpuprofile_undo[@]}"}; do
        name=${pair%%=*}
        [[ ${!name-} != "${pair#*=}" ]] || builtin unset "$name"
    done
    _gpuprofile_undo=()
    builtin unset GPUPROFILE_STATE GPUPROFILE_ACTIVE
}

# A remembered state is the files' texts, the code that restores it, and the variables that it needs free.
# The hook keeps the one before this, and the one outside any project.
_gpuprofile_forget() {
    _gpuprofile_state=() _gpuprofile_back=('') _gpuprofile_outside=('')
}

_gpuprofile_recall() {
    local name
    [[ ${2-} && $1 == "$_gpuprofile_texts" ]] || return 1 # in a trap, a bare return is 0
    for name in "${@:3}"; do
        [[ ! ${!name+set} || " ${_gpuprofile_undo[*]-}" == *" $name="* ]] || return 1
    done
    _gpuprofile_withdraw
    _gpuprofile_code=$2 _gpuprofile_state=("${@:2}")
}

_gpuprofile_update() {
    [[ $_gpuprofile_values == "$_gpuprofile_seen_values" ]] || _gpuprofile_forget
    local _gpuprofile_code=
    local -a _gpuprofile_left=("$_gpuprofile_seen_texts" ${_gpuprofile_state[@]+"${_gpuprofile_state[@]}"})
    if [[ ! -x ${_gpuprofile_program[0]} ]]; then
        _gpuprofile_withdraw # uninstalled under this shell
    elif _gpuprofile_recall "${_gpuprofile_back[@]}" || _gpuprofile_recall "${_gpuprofile_outside[@]}"; then
        :
    elif [[ -d ${_gpuprofile_fast[5]}/gpuprofile ]]; then
        _gpuprofile_code=$(builtin exec "${_gpuprofile_fast[@]}" "$1") || _gpuprofile_code=
    else
        _gpuprofile_code=$(builtin exec "${_gpuprofile_program[0]}" _sync bash "$1") || _gpuprofile_code=
    fi
    _gpuprofile_back=("${_gpuprofile_left[@]}")
    builtin eval "${_gpuprofile_code:-_gpuprofile_forget}"
    _gpuprofile_watch_variables
    _gpuprofile_look
    _gpuprofile_outside[0]=${_gpuprofile_outside[0]:-$_gpuprofile_stores}
    _gpuprofile_seen_values=$_gpuprofile_values _gpuprofile_seen_texts=$_gpuprofile_texts
}

_gpuprofile_hook() {
    local last=$?
    _gpuprofile_look
    if [[ $_gpuprofile_values != "$_gpuprofile_seen_values" || $_gpuprofile_texts != "$_gpuprofile_seen_texts" ]] ||
        [[ -n ${GPUPROFILE_ACTIVE-} && ! -x ${_gpuprofile_program[0]} ]]; then
        _gpuprofile_update prompt
    fi
    return "$last"
}

# bash has no hook for a change of folder, so `cd project && ./train` needs these wrappers.
_gpuprofile_wrap() {
    local earlier
    if builtin declare -F "$1" >/dev/null; then
        earlier=$(builtin declare -f "$1")
        [[ $earlier != *_gpuprofile_hook* ]] || return 0
        builtin eval "_gpuprofile_earlier_$earlier"
        builtin eval "function $1 { _gpuprofile_earlier_$1 \"\$@\" && _gpuprofile_hook; }"
    else
        builtin eval "function $1 { builtin $1 \"\$@\" && _gpuprofile_hook; }"
    fi
}
if [[ $- != *a* ]]; then # under allexport the wrappers would reach scripts that lack the hook
    _gpuprofile_wrap cd
    _gpuprofile_wrap pushd
    _gpuprofile_wrap popd
fi

_gpuprofile_complete() {
    local line=${COMP_LINE:0:COMP_POINT} word reply
    local -a words
    builtin read -r -a words <<<"${line}x"
    word=${words[${#words[@]} - 1]%x}
    COMPREPLY=()
    # bash breaks words at a colon, so gpu:0 is completed from after it.
    while builtin read -r reply; do
        [[ -z $reply ]] || COMPREPLY+=("${reply#"${word%"${word##*:}"}"}")
    done < <(COMP_WORDS=$line COMP_CWORD=$((${#words[@]} - 1)) _GPUPROFILE_COMPLETE=complete_bash \
        "${_gpuprofile_program[0]}" 2>/dev/null)
}
builtin complete -o default -F _gpuprofile_complete gpuprofile 2>/dev/null || true

# Last, so that it sees what direnv and its kind have just put back.
if [[ ${PROMPT_COMMAND[*]-} != *_gpuprofile_hook* ]]; then
    # shellcheck disable=SC2178,SC2128 # as an array, its first element is meant
    PROMPT_COMMAND=${PROMPT_COMMAND:+$PROMPT_COMMAND$'\n'}_gpuprofile_hook
fi

# set, use and shell send this signal, so that the rest of their command line sees the change.
[[ -n $(builtin trap -p URG) ]] || builtin trap '_gpuprofile_hook || true' URG

export GPUPROFILE_SHELL=bash:$$
_gpuprofile_names=(GPUPROFILE) _gpuprofile_files=('')
_gpuprofile_stores='' _gpuprofile_values=new _gpuprofile_seen_values='' _gpuprofile_seen_texts=''
_gpuprofile_update start
