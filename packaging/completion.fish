function __hearth_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    $words[1] --complete $words[2..] "$typed" 2>/dev/null | string match -r '.+'
    or __fish_complete_path "$typed"
end
complete -c hearth -f -a '(__hearth_complete)'
