"""Optimizers that misbehave. They run in other processes, so this module imports little."""

import os
import shutil
import signal
import time

from eqsat_opt.compare.contenders import Job

HEADER = '<ir_version: 8, opset_import: ["": 17]> g (float[N,3] x) => (float[N,3] y)'


def _write(job: Job, body: str) -> None:
    import onnx

    onnx.save(onnx.parser.parse_model(f"{HEADER} {{ {body} }}"), job.output)


def right(job: Job) -> None:
    _write(job, "y = Abs(x)")


def doubled(job: Job) -> None:
    _write(job, "r = Abs(x) y = Add(r, r)")


def rectified(job: Job) -> None:
    _write(job, "y = Relu(x)")


def copies(job: Job) -> None:
    shutil.copy(job.source, job.output)


def garbage(job: Job) -> None:
    job.output.write_text("not a model")


def raises(job: object = None) -> None:
    raise ValueError("two\nlines")


def crashes(job: object = None) -> None:
    print("last words", flush=True)
    os.kill(os.getpid(), signal.SIGTERM)


def hangs(job: object = None) -> None:
    time.sleep(60)
