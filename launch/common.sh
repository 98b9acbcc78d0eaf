# shellcheck shell=bash
# What the launch scripts share. Each defines `usage` and its defaults, then calls `parse`.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
dry_run=''
passed=()    # the options that the script leaves to the tool it calls
arguments=() # the dialogue-jax command and its options

# A closed terminal must not stop a script that has yet to clean up.
say() { echo "${0##*/}: $*" >&2 || true; }

die() {
  say "$*"
  exit 1
}

# parse 'NAME...' WORD...: sets $NAME from --NAME=VALUE, and fills the three variables above.
parse() {
  local names=" $1 " flag
  shift
  while (($#)) && [[ $1 != -- ]]; do
    flag=${1%%=*}
    flag=${flag#--}
    if [[ $1 == --help || $1 == -h ]]; then
      usage
      exit
    elif [[ $1 == --dry-run ]]; then
      dry_run=yes
    elif [[ $1 != --* ]]; then
      die "unexpected '$1': options are --name=value, and the command goes after --"
    elif [[ $names != *" $flag "* ]]; then
      passed+=("$1")
    else
      [[ $1 == *=?* ]] || die "--$flag needs a value: --$flag=VALUE"
      printf -v "${flag//-/_}" %s "${1#*=}"
    fi
    shift
  done
  [[ ${2:-} == [a-z]* && $2 != dialogue-jax ]] ||
    die "give a command such as train after --; see --help"
  arguments=("${@:2}")
}

require() {
  local flag variable
  for flag; do
    variable=${flag//-/_}
    [[ ${!variable} ]] || die "--$flag is required; see --help"
  done
}

# at_least MINIMUM NAME...
at_least() {
  local flag
  for flag in "${@:2}"; do
    [[ ${!flag} =~ ^(0|[1-9][0-9]*)$ && ${!flag} -ge $1 ]] ||
      die "--$flag must be a whole number, $1 or more"
  done
}

need() { [[ $dry_run ]] || command -v "$1" >/dev/null || die "$1 is not on PATH"; }

# Prints its words as one line of ASCII that bash reads back as the same words.
quote() {
  local LC_ALL=C dollar='\x24' line='' word
  for word; do
    printf -v word %q "$word"
    # Kubernetes rewrites $$ and $(NAME), which %q leaves bare inside $'...'.
    if [[ $word == \$\'* ]]; then
      word=${word:1}
      word=\$${word//\$/$dollar}
    fi
    line+=" $word"
  done
  printf '%s\n' "${line# }"
}

run() { if [[ $dry_run ]]; then quote "$@"; else "$@"; fi; }

# Prints the last value that the dialogue-jax command gives to an option.
value_of() {
  local word previous='' value=''
  for word in "${arguments[@]}"; do
    [[ $word != "$1"=* ]] || value=${word#*=}
    [[ $previous != "$1" ]] || value=$word
    previous=$word
  done
  printf '%s\n' "$value"
}

# Refuses, before any hardware is paid for, the paths that cannot work on a pod.
check_paths() {
  local source
  [[ $(value_of --workdir) == gs://?* ]] ||
    die "--workdir must be a gs:// folder: the disks of a pod do not outlast a pre-emption"
  source=$(value_of --config.data.source)
  [[ ! -e $source || $(git -C "$root" ls-files -- "$source" 2>/dev/null) ]] ||
    die "$source would not reach the pod: copy it to a bucket, and give its gs:// path"
}

# Prints a name that nobody else uses, in the 28 characters that any xpk workload may have.
unique() {
  [[ $1 =~ ^[a-z][-a-z0-9]{0,14}$ ]] ||
    die "--name must be a lower-case letter, then at most 14 more, digits or hyphens"
  echo "$1-$(od -An -N6 -tx1 /dev/urandom | tr -d ' \n')"
}

# Writes a tar archive of the files that git tracks, with their uncommitted edits.
pack() (
  cd "$root" || exit
  git ls-files --error-unmatch setup.cfg &>/dev/null || die "$root is not a git checkout"
  git ls-files -z | while IFS= read -r -d '' file; do
    [[ ! -e $file ]] || printf './%s\0' "$file"
  done | tar -c -f - --no-recursion --null -T -
)
