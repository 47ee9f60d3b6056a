"""Every command as a user runs it, on a small job and on one ten times as large. The models are barely trained."""

import argparse
import os
import tempfile
import time
from pathlib import Path

from benchmarks.captures import write_capture
from benchmarks.shell import fourdiff, python

QUICK = [
    "--help",
    "train --help",
    "train --optimizer.lr -1",
    "train --stpes 3",
    "sweep ablatoins",
    "evaluate --pairs x",
]
SMALL = {"rooms": 30, "few": 2, "steps": 30, "frames": 100, "pairs": 16}
FLAGS = "--data {0} --model.depth.fit-steps 20 --validation.pairs 8"
PLUS = "--data {0}-around --model.depth.fit-steps 20 --validation.pairs 8 --steps {steps}"
AROUND = "--layout around --exo-size 128 --seed 11 --train-rooms 1"
SCORES = "--no-dists --no-clip --local"
# A line that begins with a name and a bracket is a call in Python.
PARTS = {
    "4diff": [
        "rooms {0} --seed 11 --train-rooms {rooms} --val-rooms 1 --test-rooms {few} --frames 10 --cameras 1",
        "rooms {0}-take --seed 11 --train-rooms 1 --val-rooms 0 --test-rooms 0 --frames {frames} --cameras 1",
        "inspect {0} --verify",
        f"cache --features {FLAGS}",
        f"train --name {{0}} {FLAGS} --steps {{steps}}",
        f"train --local --name {{0}}-local {FLAGS} --steps {{steps}}",
        "train(name='{0}-python', data='{0}', steps={steps}, local=True, validation=dict(pairs=8),"
        " model=dict(depth=dict(fit_steps=20)))",
        f"doctor --name {{0}}-doctor {FLAGS} --steps {{steps}}",
        "runs",
        "stores",
        "evaluate {0} --no-dists --no-clip",
        f"evaluate {{0}} {SCORES}",
        "evaluate('{0}', dists=False, clip=False, local=True)",
        f"compare {{0}} {{0}}-local {SCORES}",
        "export {0} {0}-model",
        "promote {0}",
        "predict {0} --pairs {few}",
        "predict {0} --data {0}-take --take room11-00000_0",
        "delete {0}-local --yes",
    ],
    "plus": [
        f"rooms {{0}}-around {AROUND} --val-rooms 1 --test-rooms {{few}} --frames 4",
        f"train --local --name {{0}}-plus --model.method plus --model.views 4 {PLUS}",
        f"train --local --name {{0}}-small --preset small --model.depth.network stored {PLUS}",
        f"evaluate {{0}}-plus --pairs {{pairs}} {SCORES}",
        f"evaluate {{0}}-plus --pairs {{pairs}} --views 4 {SCORES}",
        f"evaluate {{0}}-plus --pairs {{pairs}} --estimate-pose {SCORES}",
        f"evaluate {{0}}-plus --pairs {{pairs}} --video {SCORES}",
    ],
    "capture": ["ingest {0}-capture {0}-captured", "inspect {0}-captured"],
}


def seconds(command: str, folder: str, succeeds: bool = True) -> float:
    began = time.perf_counter()
    if "(" in command:
        python("-c", f"import fourdiff_platform; fourdiff_platform.{command}", folder=folder)
    else:
        fourdiff(*command.split(), folder=folder, succeeds=succeeds)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parts = parser.parse_args().parts
    jobs = {"a": SMALL, "b": {name: 10 * number for name, number in SMALL.items()}}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FOURDIFF_HOME"] = folder
        for command in QUICK:
            print(f"{min(seconds(command, folder, 'help' in command) for _ in range(3)):6.2f} s  {command}", flush=True)
        for name, sizes in jobs.items():
            (capture := Path(folder) / f"{name}-capture").mkdir()
            write_capture(capture, 8 * sizes["frames"])
        print("   small  10 times")
        for command in (command for part in parts for command in PARTS[part]):
            small, large = (seconds(command.format(name, **sizes), folder) for name, sizes in jobs.items())
            print(f"{small:6.1f} s  {large:6.1f} s  {command.format('X', **dict.fromkeys(SMALL, 'N'))}", flush=True)


if __name__ == "__main__":
    main()
