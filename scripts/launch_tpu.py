"""Runs an lmjax command on a Cloud TPU queued resource, replaces the TPU when it is lost, and deletes it at the end."""

import argparse
import re
import shlex
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ("pyproject.toml", "README.md", "LICENSE", "lmjax", "configs")
RUNTIMES = {
    "v4": "tpu-ubuntu2204-base",
    "v5litepod": "v2-alpha-tpuv5-lite",
    "v5p": "v2-alpha-tpuv5",
    "v6e": "v2-alpha-tpuv6e",
}
QUEUED = {"CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES", "PROVISIONING"}
TRIES = 10
SSH_KEY = "~/.ssh/google_compute_engine"
LARGEST_ON_ONE_HOST = 8  # as in v4-8, v5litepod-8, v5p-8 and v6e-8

# gcloud repeats a command whose connection drops, so each of these is safe to run twice.
# Ubuntu 22.04's Python is 3.10, hence uv.
INSTALL = (
    "mkdir -p source && tar -xf lmjax.tar -C source && python3 -m pip install -q --user uv"
    " && python3 -m uv venv -q --allow-existing --python 3.12 venv"
    " && python3 -m uv pip install -q --python venv/bin/python './source[tpu,gcs,tfds]'"
)
START = "if mkdir job; then nohup bash -c {} >job/log 2>&1 </dev/null & echo $! >job/shell; fi"
JOB = "{} & echo $! >job/pid; wait $!; echo $? >job/status"
POLL = (
    "if [ ! -s job/status ] && kill -0 $(cat job/shell) 2>/dev/null; then tail -n 1 job/log; s=running;"
    " else tail -n 30 job/log; s=$(cat job/status || echo lost); fi; printf '\\nlmjax-status=%s\\n' $s"
)
SAVE = "[ ! -s job/status ] && kill $(cat job/pid) && for i in $(seq 600); do [ -s job/status ] || sleep 0.2; done"
STATUS = re.compile(r"lmjax-status=(\w+)")


class Failure(Exception):
    """An error that is shown to the user without a traceback."""


def say(message: str) -> None:
    with suppress(OSError):  # the terminal may be gone
        print(message, file=sys.stderr, flush=True)


def call(command: list[str]) -> subprocess.CompletedProcess[str]:
    """Runs a command for at most half an hour, since a host that vanishes can leave ssh waiting for ever."""
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=1800
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 255, "", "gcloud did not answer.")


class Tpu:
    """The gcloud commands that manage one queued resource, and the steps that use them."""

    def __init__(self, args: argparse.Namespace, archive: Path) -> None:
        self.args = args
        optional_flags = []
        if args.spot:
            optional_flags.append("--spot")
        if args.service_account:
            optional_flags.append(f"--service-account={args.service_account}")
        self.create = self.gcloud(
            "queued-resources",
            "create",
            args.name,
            f"--node-id={args.name}",
            f"--accelerator-type={args.accelerator_type}",
            f"--runtime-version={args.runtime_version}",
            f"--valid-until-duration={args.max_wait}",
            "--async",
            *optional_flags,
            *args.create_flag,
        )
        self.describe = self.gcloud("queued-resources", "describe", args.name, "--format=value(state.state)")
        job = JOB.format(shlex.join(["env", *args.env, "venv/bin/lmjax", *args.command]))
        self.set_up = [
            self.gcloud("tpu-vm", "scp", str(archive), f"{args.name}:", "--worker=all"),
            self.ssh(INSTALL),
            self.ssh(START.format(shlex.quote(job))),
        ]
        self.poll = self.ssh(POLL)
        self.delete = self.gcloud("queued-resources", "delete", args.name, "--force")

    def gcloud(self, *words: str) -> list[str]:
        project = [f"--project={self.args.project}"] if self.args.project else []
        return ["gcloud", "compute", "tpus", *words, f"--zone={self.args.zone}", *project, "--quiet"]

    def ssh(self, line: str) -> list[str]:
        alive = "--ssh-flag=-oServerAliveInterval=30"
        return self.gcloud("tpu-vm", "ssh", self.args.name, "--worker=all", alive, f"--command={line}")

    def state(self) -> str:
        for _ in range(TRIES):
            if (reply := call(self.describe)).returncode == 0:
                return reply.stdout.strip()
            time.sleep(self.args.poll)
        raise Failure(f"The state of {self.args.name} cannot be read:\n{reply.stderr}")

    def preempted(self) -> bool:
        time.sleep(self.args.poll)  # the state may lag behind the hosts
        return self.state() != "ACTIVE"

    def run(self) -> int | None:
        """Waits for the TPU and runs the command. Returns the command's status, or None if the TPU was lost."""
        while (state := self.state()) in QUEUED:  # --valid-until-duration ends the wait
            say(f"{self.args.name} is {state}.")
            time.sleep(self.args.poll)
        if state == "FAILED":
            reason = call(self.gcloud("queued-resources", "describe", self.args.name, "--format=yaml(state)"))
            raise Failure(f"The request failed or expired:\n{reason.stdout}")
        say("Installing lmjax.")
        for command in self.set_up:
            if (reply := call(command)).returncode:
                if self.preempted():
                    return None
                raise Failure(f"{shlex.join(command)} failed:\n{reply.stdout}{reply.stderr}")
        try:
            return self.watch()
        except KeyboardInterrupt:
            say("Saving a checkpoint. Ctrl-C again skips that.")
            call(self.ssh(SAVE))
            raise

    def watch(self) -> int | None:
        """Prints the hosts' logs until the command ends. Returns its status, or None if the TPU was lost."""
        shown: dict[str, None] = {}
        failed_polls = 0
        polls_since_stop = 0
        while failed_polls < TRIES:
            if self.preempted():
                return None
            if (reply := call(self.poll)).returncode:
                say(reply.stderr)
                failed_polls += 1
                continue
            failed_polls = 0
            lines = dict.fromkeys(STATUS.sub("", reply.stdout).splitlines())
            for line in lines:
                if line and line not in shown:
                    print(line, flush=True)
            shown = lines
            statuses = set(STATUS.findall(reply.stdout))
            if statuses - {"running", "0"}:
                polls_since_stop += 1
            # When one host has stopped, the others may still be saving, or may hang.
            if statuses and ("running" not in statuses or polls_since_stop == TRIES):
                return self.overall_status(statuses - {"running"})
        return None

    def overall_status(self, statuses: set[str]) -> int | None:
        """Combines the hosts' statuses. 2 is a user's mistake, and 143 follows SIGTERM, as in a preemption."""
        if "2" in statuses:
            return 2
        if statuses & {"143", "lost"} or (statuses != {"0"} and self.preempted()):
            return None
        return max(map(int, statuses))

    def remove(self) -> None:
        say(f"Deleting {self.args.name}.")
        try:
            for _ in range(TRIES):
                if (reply := call(self.delete)).returncode == 0 or "NOT_FOUND" in reply.stderr:
                    return
                say(reply.stderr)
                time.sleep(self.args.poll)
        except KeyboardInterrupt:
            pass
        raise Failure(f"{self.args.name} may still exist, and be billed. Run: {shlex.join(self.delete)}")


def check_ssh_agent(accelerator_type: str) -> None:
    """gcloud refuses to reach several hosts if ssh-agent holds keys, but not its own.

    It would say so only once the TPU has been granted, which can take hours.
    """
    size = accelerator_type.rpartition("-")[2]
    if size.isdecimal() and int(size) <= LARGEST_ON_ONE_HOST:
        return
    agent_has_keys = call(["ssh-add", "-l"]).returncode == 0
    if agent_has_keys and call(["ssh-add", "-T", f"{Path(SSH_KEY).expanduser()}.pub"]).returncode != 0:
        raise Failure(
            f"ssh-agent lacks the key that gcloud needs to reach several hosts. Run: ssh-add {SSH_KEY}\n"
            f"If there is no such file, make it first: ssh-keygen -t rsa -f {SSH_KEY}"
        )


def launch(tpu: Tpu) -> int:
    """Creates the TPU and runs the command, again after each preemption. Returns the command's status."""
    check_ssh_agent(tpu.args.accelerator_type)
    if call(tpu.describe).returncode == 0:
        raise Failure(f"{tpu.args.name} exists already. Choose another --name, or run: {shlex.join(tpu.delete)}")
    for _ in range(tpu.args.max_restarts + 1):
        refused = False
        try:
            reply = call(tpu.create)
            refused = reply.returncode != 0
            if refused:
                raise Failure(f"The request was refused:\n{reply.stderr}")
            if (status := tpu.run()) is not None:
                return status
            say(f"{tpu.args.name} was preempted or lost.")
        finally:
            if not refused:  # the name may be someone else's
                tpu.remove()
    raise Failure(f"Stopped after {tpu.args.max_restarts} restarts. The same command resumes the run.")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--name", required=True, help="of the queued resource and its TPU")
    parser.add_argument("--zone", required=True)
    parser.add_argument("--project", help="default: gcloud's")
    parser.add_argument("--accelerator-type", required=True, help="such as v4-32, v5litepod-16, v5p-8 or v6e-16")
    parser.add_argument("--runtime-version", help="default: Google's image for JAX on that type")
    parser.add_argument("--spot", action="store_true", help="ask for capacity that can be preempted")
    parser.add_argument("--service-account", help="the hosts' identity, which must be able to write to the bucket")
    parser.add_argument("--create-flag", action="append", default=[], metavar="FLAG", help="for gcloud's create")
    parser.add_argument("--env", action="append", default=[], metavar="NAME=VALUE", help="set on every host")
    parser.add_argument("--max-wait", default="24h", help="in the queue, for each request (default: %(default)s)")
    parser.add_argument("--max-restarts", type=int, default=20, help="default: %(default)s")
    parser.add_argument("--poll", type=float, default=60, metavar="SECONDS", help="default: %(default)s")
    parser.add_argument("--dry-run", action="store_true", help="print the commands, and run none")
    parser.add_argument("command", nargs="+", help="after --, such as: lmjax pretrain --config=bert_large ...")
    args = parser.parse_args()
    if args.command[0] == "lmjax":
        del args.command[0]
    if not re.search(r"--workdir[= ]gs://", " ".join(args.command)):
        parser.error("the command needs --workdir=gs://..., since the TPU's disks are deleted with it")
    if args.max_restarts < 0 or args.poll < 0:
        parser.error("--max-restarts and --poll cannot be negative")
    if not all(re.match(r"\w+=", setting) for setting in args.env):
        parser.error("--env takes NAME=VALUE")
    args.accelerator_type = args.accelerator_type.replace("v5e-", "v5litepod-")
    args.runtime_version = args.runtime_version or RUNTIMES.get(args.accelerator_type.split("-")[0])
    if not args.runtime_version:
        parser.error(f"give --runtime-version; there is a default only for {', '.join(RUNTIMES)}")
    return args


def main() -> int:
    args = parse()
    if args.dry_run:
        tpu = Tpu(args, Path("lmjax.tar"))
        print(*map(shlex.join, [tpu.create, tpu.describe, *tpu.set_up, tpu.poll, tpu.delete]), sep="\n")
        return 0
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory() as folder:
            archive = Path(folder, "lmjax.tar")
            with tarfile.open(archive, "w") as tar:
                for name in SOURCES:
                    tar.add(ROOT / name, name, filter=lambda file: None if "__pycache__" in file.name else file)
            return launch(Tpu(args, archive))
    except (Failure, OSError) as error:
        say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
