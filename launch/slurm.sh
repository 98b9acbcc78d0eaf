#!/usr/bin/env bash
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"

usage() {
  cat <<'END'
usage: launch/slurm.sh [--nodes=1] [--gpus-per-node=1] [--retries=10] [--warning=180] [--dry-run]
                       [SBATCH_OPTION...] -- COMMAND [OPTION...]

Submits a dialogue-jax command to SLURM, with a task for each GPU. The nodes must see the active
Python environment, the data and the run folder.

  --nodes          how many nodes
  --gpus-per-node  how many GPUs on each, as NUMBER or TYPE:NUMBER
  --retries        how often a job that ran out of time is requeued
  --warning        how many seconds before the time limit the tasks are told to save
  --dry-run        print the command and the batch script, and submit nothing

Other options go to sbatch, such as --time=4:00:00 or --partition=gpu.
END
}

nodes=1 gpus_per_node=1 retries=10 warning=180
parse 'nodes gpus-per-node retries warning' "$@"
at_least 1 nodes warning
at_least 0 retries
tasks=${gpus_per_node##*:}
[[ $tasks =~ ^[1-9][0-9]*$ ]] || die "--gpus-per-node must be NUMBER or TYPE:NUMBER"
need sbatch
need dialogue-jax
program=$(command -v dialogue-jax || echo dialogue-jax)

# The warning reaches the tasks and not this script, whereas scancel ends both.
batch_script() {
  cat <<END
#!/usr/bin/env bash
srun --kill-on-bad-exit=0 --wait=0 --cpus-per-task="\${SLURM_CPUS_PER_TASK:-1}" \\
  $(quote "$program" "${arguments[@]}" --distributed)
status=\$?
if ((status == 130 || status == 143)); then
  if ((\${SLURM_RESTART_COUNT:-0} < $retries)); then
    scontrol requeue "\$SLURM_JOB_ID"
  else
    echo "slurm.sh: out of retries; submit the same command to go on" >&2
  fi
fi
exit \$status
END
}

# JAX gives a task the GPU numbered SLURM_LOCALID, so each task has to see all those of its node.
submit=(
  sbatch --job-name=dialogue-jax --cpus-per-task=4 ${passed[@]+"${passed[@]}"}
  "--nodes=$nodes" "--gpus-per-node=$gpus_per_node"
  "--ntasks=$((nodes * tasks))" "--ntasks-per-node=$tasks"
  "--signal=TERM@$warning" --requeue --open-mode=append
)
if [[ $dry_run ]]; then
  quote "${submit[@]}"
  batch_script
else
  "${submit[@]}" <<<"$(batch_script)"
fi
