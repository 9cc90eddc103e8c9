"""Scores a data set across workers with Ray Data: pip install 'ray[data]'.

    python score_with_ray.py MODEL reviews.jsonl scores/ --workers 2

Each row keeps its columns and gains logprob, scored_tokens and perplexity. These are null where the text is.
Rows come out in any order. Each worker opens the model once, and scores its rows in batches.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mini_infer

RESULTS = {"logprob": "float64", "scored_tokens": "int64", "perplexity": "float64"}


class Scorer:
    def __init__(self, name: str, column: str, device: str, threads: int) -> None:
        self.model = mini_infer.Model(name, device=device, threads=threads)
        self.column = column

    def __call__(self, table: Any) -> Any:
        import pyarrow

        texts = table[self.column].to_pylist()
        scores = iter(self.model.score(text for text in texts if text is not None))
        rows = [None if text is None else next(scores) for text in texts]
        for name, kind in RESULTS.items():
            values = [row and getattr(row, name) for row in rows]
            table = table.append_column(name, pyarrow.array(values, kind, from_pandas=True))  # NaN is null
        return table


def keep_ray_on_loopback(home: str) -> None:
    """Even without statistics, Ray queries cloud metadata addresses unless its home describes the cluster."""
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))  # downloaded models stay in reach
    os.environ.setdefault("PYTHONUSERBASE", os.path.expanduser("~/.local"))
    os.environ.update(HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")


@contextmanager
def connect(address: str, workers: int) -> Iterator[Any]:
    """Joins a cluster, or starts a local instance."""
    with tempfile.TemporaryDirectory() as home:
        settings: dict[str, Any] = {}
        if address == "local":
            keep_ray_on_loopback(home)
            cpus = max(workers + 1, len(os.sched_getaffinity(0)))  # one more reads and writes
            settings = {"num_cpus": cpus, "include_dashboard": False}
        import ray  # which reads the environment

        with ray.init(address, **settings):
            yield ray


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a hub name, or a folder that every worker can read")
    parser.add_argument("input", help="a .jsonl or .parquet file")
    parser.add_argument("output", help="a folder for JSON Lines files")
    parser.add_argument("--column", default="text")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--gpu", action="store_true", help="give each worker a GPU, not one CPU core")
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--address", default="local", help="of a Ray cluster")
    arguments = parser.parse_args()
    name = os.path.abspath(arguments.model) if os.path.exists(arguments.model) else arguments.model

    with connect(arguments.address, arguments.workers) as ray:
        read = ray.data.read_parquet if arguments.input.endswith(".parquet") else ray.data.read_json
        rows = read(arguments.input).repartition(target_num_rows_per_block=arguments.batch_size)
        scored = rows.map_batches(
            Scorer,
            fn_constructor_args=(name, arguments.column, "cuda" if arguments.gpu else "cpu", 1),
            compute=ray.data.ActorPoolStrategy(size=arguments.workers),
            batch_size=arguments.batch_size,
            batch_format="pyarrow",
            num_cpus=1,
            num_gpus=int(arguments.gpu),
        )
        scored.write_json(arguments.output)


if __name__ == "__main__":
    main()
