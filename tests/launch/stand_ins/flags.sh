# shellcheck shell=bash
# What the stand-ins share. They keep their state in the folder $WORLD.
set -euo pipefail
declare -A given
words=()

refuse() {
  echo "ERROR: $*" >&2
  exit 2
}

# accept 'REQUIRED...' 'OPTIONAL...' WORD...: fills `given` and `words`, and refuses other flags.
# A name that ends in "=" takes a value.
accept() {
  local word flag
  for word in "${@:3}"; do
    flag=${word%%=*}
    [[ $word != *=* ]] || flag+='='
    if [[ $word != -* ]]; then
      words+=("$word")
    else
      [[ " ${1//$'\n'/ } ${2//$'\n'/ } " == *" ${flag#--} "* ]] || refuse "unrecognized: $word"
      given[${flag#--}]=${word#*=}
    fi
  done
  for flag in $1; do [[ ${given[$flag]:-} ]] || refuse "--$flag is required"; done
}
