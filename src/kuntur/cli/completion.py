"""`kuntur completion`: a short script for each shell, which asks Kuntur what may follow the words so far."""

import shlex

from kuntur.cli.candidates import candidates
from kuntur.cli.commands import COMMANDS
from kuntur.cli.flags import Flag, Syntax
from kuntur.cli.terminal import printable
from kuntur.system import children

SYNTAX = Syntax(
    "completion",
    "bash | zsh | fish",
    "Prints a script with which the shell completes commands, flags, files, jobs and machines,\n"
    "for `kuntur` and for the condor_* shims. Load it from the shell's start-up file.",
    [Flag("words", "", "For the script: list what may stand for the last of the words after --")],
    [
        'eval "$(kuntur completion bash)"    # in ~/.bashrc',
        'eval "$(kuntur completion zsh)"     # in ~/.zshrc, after compinit',
        "kuntur completion fish | source     # in ~/.config/fish/config.fish",
    ],
)

# The first line of an answer says whether paths fit too. The others have a word, a tab and a description.
_SCRIPTS = {
    "bash": r"""
_kuntur() {
    local lines
    mapfile -t lines < <(ASK "${COMP_WORDS[@]:0:COMP_CWORD+1}" 2>/dev/null)
    COMPREPLY=("${lines[@]:1}")
    COMPREPLY=("${COMPREPLY[@]%%$'\t'*}")
    case ${lines[0]} in
        files) compopt -o default ;;
        folders) compopt -o dirnames ;;
    esac
}
complete -F _kuntur NAMES
""",
    "zsh": r"""
_kuntur() {
    local -a lines choices
    lines=("${(@f)$(ASK "${(@Q)words[1,CURRENT]}" 2>/dev/null)}")
    choices=("${(@)lines[2,-1]/$'\t'/:}")
    compset -P '-*='
    (( $#choices )) && _describe kuntur choices && return
    case $lines[1] in
        files) _files ;;
        folders) _files -/ ;;
    esac
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _kuntur NAMES
""",
    "fish": r"""
function __kuntur_complete
    set -l word (commandline --current-token --cut-at-cursor)
    set -l lines (ASK (commandline --current-process --cut-at-cursor --tokenize) "$word" 2>/dev/null)
    set -l flag (string match --regex -- '^-[^=]*=' "$word")
    set -l rest (string replace --regex -- '^-[^=]*=' '' "$word")
    switch "$lines[1]"
        case files
            set --append lines (__fish_complete_path "$rest")
        case folders
            set --append lines (__fish_complete_directories "$rest")
    end
    printf '%s\n' "$flag"$lines[2..]
end
for name in NAMES
    complete --command $name --no-files --arguments '(__kuntur_complete)'
end
""",
}


def main(argv: list[str]) -> int:
    arguments = SYNTAX.parse(argv)
    if arguments.has("words"):
        found = candidates(arguments.operands)
        print(found.paths)
        for word, description in found.words.items():
            print(f"{word}\t{printable(description)}" if description else word)
        return 0
    if len(arguments.operands) != 1 or arguments.operands[0] not in _SCRIPTS:
        raise SYNTAX.error("Name the shell: bash, zsh or fish.")
    names = ["kuntur", *(f"condor_{name}" for name, command in COMMANDS.items() if command.in_htcondor)]
    # This Python, and not whatever `kuntur` is on the PATH, if any is.
    ask = shlex.join(children.command("kuntur", "completion", "-words", "--"))
    print(_SCRIPTS[arguments.operands[0]].replace("NAMES", " ".join(names)).replace("ASK", ask).strip())
    return 0
