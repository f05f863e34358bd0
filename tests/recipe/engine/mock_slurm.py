"""sbatch, squeue and scancel for two clusters, with the faults that a one-node Slurm cannot be made to have."""

import re
import subprocess

from pylbv.errors import InputError

FAILED = "sbatch: error: Batch job submission failed: "
TIMED_OUT = FAILED + "Socket timed out on send/recv operation"
POLICY = FAILED + "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


class MockSlurm:
    """It is also the launcher's clock. A task runs when it has waited five seconds, and lingers for two more."""

    def __init__(self):
        self.now, self.tasks, self.arrays, self.calls = 0.0, [], [], 0
        self.faults = {}  # by the number of the call to sbatch: a message, and when the array arrives all the same
        self.limit, self.limit_name, self.others_until = 1000, "AssocMaxSubmitJobLimit", 0
        self.default_cluster, self.silent_until, self.interrupt_at = "local", 0, None

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        if self.interrupt_at and self.now > self.interrupt_at:
            raise KeyboardInterrupt
        for task in self.tasks:
            if self.now > task["queued"] + 5 and (script := task.pop("script", None)):
                environment = {"SLURM_ARRAY_JOB_ID": str(task["array"]), "SLURM_ARRAY_TASK_ID": str(task["index"])}
                subprocess.run(["bash", "-c", script], cwd=task["--chdir"], env=environment)
        self.tasks = [task for task in self.tasks if self.now < task["queued"] + 7]

    def call(self, command, script=""):
        flags = dict(re.sub(r"^(-M|--cluster=)", "--clusters=", word).partition("=")[::2] for word in command[1:])
        return getattr(self, command[0])(flags, script)

    def sbatch(self, flags, script):
        self.calls += 1
        count, (fault, delay) = int(re.match(r"1-(\d+)", flags["--array"])[1]), self.faults.get(self.calls, ("", 0))
        if count + len(self.tasks) > self.limit or self.now < self.others_until:
            raise InputError(f"sbatch: error: {self.limit_name}\n{POLICY}")
        cluster = flags.get("--clusters", self.default_cluster).split(",")[-1]
        if delay is not None:
            self.arrays.append(count)
            own = {"array": len(self.arrays), "cluster": cluster, "script": script, "queued": self.now + delay}
            self.tasks += (flags | own | {"index": index + 1} for index in range(count))
        if fault:
            raise InputError(fault)
        return (
            f"Submitted batch job {len(self.arrays)}" + ("" if cluster == "local" else f" on cluster {cluster}") + "\n"
        )

    def squeue(self, flags, _):
        if self.now < self.silent_until:
            raise InputError(TIMED_OUT)
        others = "999\n" if "--user" in flags and self.now < self.others_until else ""
        return others + "".join(f"{task['array']}_{task['index']}\n" for task in self._selected(flags))

    def scancel(self, flags, _):
        self.tasks = [task for task in self.tasks if task not in self._selected(flags)]

    def _selected(self, flags):
        there = [task for task in self.tasks if task["cluster"] in flags.get("--clusters", "local").split(",")]
        named = [task for task in there if flags.get("--name") in (None, task["--job-name"])]
        return [task for task in named if task["queued"] <= self.now]
