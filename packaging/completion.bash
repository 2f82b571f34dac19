# The program knows its own flags, so it does the completing.
_hearth() {
    local word words=()
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [ "$word" = = ] || words+=("$word") # bash makes three words of --flag=value
    done
    mapfile -t COMPREPLY < <("${1/#\~\//$HOME/}" --complete "${words[@]}" "$2" 2>/dev/null)
}
complete -o default -F _hearth hearth
