"""Submits an lmjax command to Slurm, with a task for each GPU, as a job that is requeued when it is stopped early."""

import argparse
import shlex
import subprocess
import sys

# --gpus-per-task would hide a node's other GPUs, and JAX indexes them by SLURM_LOCALID.
SCRIPT = """\
#!/bin/bash
#SBATCH --job-name={name}
#SBATCH --nodes={nodes}
#SBATCH --ntasks-per-node={gpus_per_node}
#SBATCH --gpus-per-node={gpus_per_node}
#SBATCH --cpus-per-task={cpus_per_task}
#SBATCH --time={time}
#SBATCH --signal=TERM@{grace}
#SBATCH --requeue
#SBATCH --open-mode=append

give_up() {{
    echo "Stopped after {max_restarts} restarts. The same command resumes the run." >&2
    exit 1
}}
restarts=${{SLURM_RESTART_COUNT:-0}}
[ "$restarts" -le {max_restarts} ] || give_up

# The job ends with this shell, which must outlive SIGTERM while the tasks save.
trap : TERM
srun --cpus-per-task={cpus_per_task} --kill-on-bad-exit=0 --wait={grace} {command}
status=$?

# In any state but RUNNING, the job was cancelled or Slurm is requeuing it.
if [ $status -eq 143 ] && [[ $(scontrol show job "$SLURM_JOB_ID") == *JobState=RUNNING* ]]; then
    [ "$restarts" -lt {max_restarts} ] || give_up
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
"""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--name", default="lmjax", help="default: %(default)s")
    parser.add_argument("--nodes", type=int, default=1, help="default: %(default)s")
    parser.add_argument("--gpus-per-node", type=int, required=True)
    parser.add_argument("--cpus-per-task", type=int, default=4, help="default: %(default)s")
    parser.add_argument("--time", required=True, help="the limit of each start, such as 24:00:00")
    parser.add_argument("--grace", type=int, default=300, help="seconds to save in (default: %(default)s)")
    parser.add_argument("--sbatch-flag", action="append", default=[], metavar="FLAG", help="such as --partition=gpu")
    parser.add_argument("--max-restarts", type=int, default=20, help="default: %(default)s")
    parser.add_argument("--dry-run", action="store_true", help="print the submission, and run nothing")
    parser.add_argument("command", nargs="+", help="after --, such as: lmjax pretrain --config=bert_large ...")
    args = parser.parse_args()
    if args.command[0] != "lmjax":
        args.command.insert(0, "lmjax")
    if min(args.nodes, args.gpus_per_node, args.cpus_per_task, args.grace) < 1:
        parser.error("--nodes, --gpus-per-node, --cpus-per-task and --grace must be at least 1")
    if args.max_restarts < 0:
        parser.error("--max-restarts cannot be negative")
    return args


def main() -> int:
    args = parse()
    script = SCRIPT.format_map(vars(args) | {"name": shlex.quote(args.name), "command": shlex.join(args.command)})
    sbatch = ["sbatch", *args.sbatch_flag]
    if args.dry_run:
        print(f"{shlex.join(sbatch)} <<'END_OF_JOB'\n{script}END_OF_JOB")
        return 0
    try:
        return subprocess.run(sbatch, input=script, text=True).returncode
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
