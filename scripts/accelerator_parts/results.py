"""The output folder. Each result is written as it comes, so a run that is cut short leaves all that it found."""

import json
import time
from pathlib import Path
from typing import Any

from accelerator_parts import summary

_LOG_CHARACTERS = 100_000  # of each process's output, from its end


class Results:
    """Writes results.jsonl, summary.txt and log.txt."""

    def __init__(self, folder: Path) -> None:
        self.records: list[summary.Record] = []
        self.began = time.monotonic()
        self.records_file = folder / "results.jsonl"
        self.summary_file = folder / "summary.txt"
        self.log_file = folder / "log.txt"
        folder.mkdir(parents=True, exist_ok=True)
        for file in (self.records_file, self.summary_file, self.log_file):
            file.write_text("")

    @property
    def passed(self) -> bool:
        return all(record["passed"] for record in self.records)

    def add(self, part: str, name: str, figures: dict[str, Any]) -> None:
        """Records a job's figures. The job has failed if they have the key "error"."""
        record = {"part": part, "name": name, "passed": "error" not in figures, **figures}
        self.records.append(record)
        with self.records_file.open("a") as file:
            file.write(json.dumps(record, default=float) + "\n")
        self.summary_file.write_text(summary.full(self.records), encoding="utf-8")
        outcome = "passed" if record["passed"] else "FAILED"
        print(f"{time.monotonic() - self.began:4.0f} s  {part}: {name}: {outcome}", flush=True)

    def keep_log(self, title: str, log: Path) -> None:
        """Copies what a process printed, if anything."""
        if log.exists() and (printed := log.read_text(errors="replace")):
            log.unlink()
            with self.log_file.open("a", encoding="utf-8") as file:
                file.write(f"===== {title}\n{printed[-_LOG_CHARACTERS:]}\n")
