#!/usr/bin/env bash
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"

usage() {
  cat <<'END'
usage: launch/local.sh [--processes=2] [--devices=1] [--dry-run] -- COMMAND [OPTION...]

Runs a dialogue-jax command as several processes on this machine's CPU, as if on several hosts.

  --processes  how many processes
  --devices    how many simulated devices each has
  --dry-run    print the commands and run nothing

Ctrl-C or SIGTERM lets every process save. A second Ctrl-C stops them without saving.
END
}

processes=2 devices=1
parse 'processes devices' "$@"
((${#passed[@]} == 0)) || die "unknown option ${passed[0]}; see --help"
at_least 1 processes devices
need dialogue-jax

port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
address=127.0.0.1:$port
command=(
  env JAX_PLATFORMS=cpu "JAX_NUM_CPU_DEVICES=$devices" "JAX_COORDINATOR_BIND_ADDRESS=$address"
  dialogue-jax "${arguments[@]}" "--coordinator=$address" "--processes=$processes"
)
if [[ $dry_run ]]; then
  for ((id = 0; id < processes; id++)); do quote "${command[@]}" "--process-id=$id"; done
  exit
fi

stopping='' pids=()
# shellcheck disable=SC2317,SC2329 # the traps call it
stop() {
  stopping=yes
  for running in $(jobs -pr); do kill -TERM "$running" 2>/dev/null || true; done
}
trap 'woken=yes; stop' INT
# Tools such as timeout send SIGTERM twice: to the process, then to its group.
trap 'woken=yes; [[ $stopping ]] || stop' TERM HUP

# Job control gives each process a group of its own, which the terminal's Ctrl-C does not reach.
set -m
for ((id = 0; id < processes; id++)); do
  [[ ! $stopping ]] || break
  "${command[@]}" "--process-id=$id" </dev/null &
  pids+=($!)
done
set +m

status=0
for pid in "${pids[@]}"; do
  woken=yes
  while [[ $woken ]]; do # a signal ends `wait` early
    woken='' code=0
    wait "$pid" || code=$?
  done
  ((status)) || status=$code
done
exit "$status"
