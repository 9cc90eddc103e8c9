"""Runs lm-evaluation-harness on this folder's four tasks, and prints their scores and every response.

The sentences and their answers are model-written. transformers.json needs torch, transformers and accelerate:

    cd tests/server/harness_task
    python score.py hf pretrained=../../../models/tiny,dtype=float32,device=cpu > transformers.json
"""

import contextlib
import json
import sys

import lm_eval
from lm_eval.tasks import TaskManager

TASKS = ["choose", "last_word", "whole_text", "generate"]

with contextlib.redirect_stdout(sys.stderr):
    manager = TaskManager(include_path=".", include_defaults=False)
    run = lm_eval.simple_evaluate(sys.argv[1], sys.argv[2], TASKS, task_manager=manager, bootstrap_iters=0)

lines = []
for task in TASKS:
    scores = {
        name: value for name, value in run["results"][task].items() if "," in name and "stderr" not in name
    }
    samples = sorted(run["samples"][task], key=lambda sample: sample["doc_id"])
    responses = [response for sample in samples for response in sample["filtered_resps"]]
    lines.append(f'"{task}": ' + json.dumps({"scores": scores, "responses": responses}))
print("{" + ",\n ".join(lines) + "}")
