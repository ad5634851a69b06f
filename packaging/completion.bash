# shellcheck shell=bash
# Completes the options that a program's --help lists, the commands of pfs, and otherwise file names.
_bmi_complete() {
  local words=
  if [[ $2 == -* ]]; then
    words=$("$1" --help | grep -oE -- '--[a-z][a-z-]+')
  elif [[ ${1##*/} == pfs && $3 != --config && (${COMP_WORDS[COMP_CWORD - 2]} == --config || $COMP_CWORD == 1) ]]; then
    words='init ls stat mkdir rm mv df ping stats check'
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}
complete -o default -F _bmi_complete bmi-info bmi-perf pfs pfs-cp pfs-server
