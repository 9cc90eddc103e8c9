"""Measures a server's streaming speed: python tools/server/load.py http://127.0.0.1:8000 --clients 1,64

Each client is a process with one connection, which sends its next request when the last has ended. Every
event is parsed, tokens are counted from the answers' usage, and the time runs from the first request to the
last answer, so it includes prefill. Prompts are random ids, which leaves no prefix to reuse. Needs only the
standard library.
"""

import argparse
import http.client
import json
import multiprocessing
import os
import random
import statistics
import time
from dataclasses import dataclass
from multiprocessing.synchronize import Barrier
from urllib.parse import urlsplit

PATIENCE = 120  # seconds


@dataclass
class Answer:
    sent: float
    first_event: float
    ended: float
    tokens: int
    events: int
    cpu_seconds: float


def stream(connection: http.client.HTTPConnection, settings: argparse.Namespace) -> Answer:
    spread = round(settings.spread * settings.max_tokens)
    wanted = max(1, settings.max_tokens + random.randint(-spread, spread))
    body = {
        "prompt": random.choices(range(256), k=settings.prompt_tokens),
        "max_tokens": wanted,
        "temperature": settings.temperature,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {os.getenv('MINF_API_KEY', '')}"}
    sent, cpu = time.monotonic(), time.process_time()
    connection.request("POST", "/v1/completions", json.dumps(body).encode(), headers)
    response = connection.getresponse()
    if response.status != 200:
        raise RuntimeError(f"status {response.status}: {response.read()!r}")
    events, first_event = [], 0.0
    for line in response:
        if line.startswith(b"data: {"):
            first_event = first_event or time.monotonic()
            events.append(json.loads(line[6:]))
    tokens = (events[-1].get("usage") or {}).get("completion_tokens")
    if tokens != wanted:
        raise RuntimeError(f"an incomplete answer, which ends with {events[-1]}")
    return Answer(sent, first_event, time.monotonic(), tokens, len(events), time.process_time() - cpu)


def run_client(
    settings: argparse.Namespace, start: Barrier, results: "multiprocessing.Queue[list[Answer] | str]"
) -> None:
    try:
        connection = http.client.HTTPConnection(urlsplit(settings.url).netloc, timeout=PATIENCE)
        start.wait(PATIENCE)
        stream(connection, settings)  # warms up
        start.wait(PATIENCE)
        end = time.monotonic() + settings.seconds
        answers = [stream(connection, settings)]
        while time.monotonic() < end:
            answers.append(stream(connection, settings))
        results.put(answers)
    except (OSError, RuntimeError, http.client.HTTPException) as error:
        results.put(str(error))
        start.abort()


def measure(settings: argparse.Namespace, clients: int) -> dict[str, float]:
    start = multiprocessing.Barrier(clients)
    results: multiprocessing.Queue[list[Answer] | str] = multiprocessing.Queue()
    for _ in range(clients):
        multiprocessing.Process(target=run_client, args=(settings, start, results), daemon=True).start()
    outcomes = [results.get() for _ in range(clients)]
    if errors := [outcome for outcome in outcomes if isinstance(outcome, str)]:
        raise SystemExit(f"error: {max(errors, key=len)}")
    answers = [answer for outcome in outcomes if isinstance(outcome, list) for answer in outcome]
    seconds = max(answer.ended for answer in answers) - min(answer.sent for answer in answers)
    waits = sorted(1e3 * (answer.first_event - answer.sent) for answer in answers)
    tokens = sum(answer.tokens for answer in answers)
    return {
        "clients": clients,
        "requests": len(answers),
        "tokens_per_s": round(tokens / seconds),
        "first_token_ms_median": round(statistics.median(waits), 2),
        "first_token_ms_p99": round(waits[int(0.99 * len(waits))], 2),
        "tokens_per_event": round(tokens / sum(answer.events for answer in answers), 1),
        # Near the number of clients, or of free cores, the clients are what is measured.
        "client_cores": round(sum(answer.cpu_seconds for answer in answers) / seconds, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("url", help="the server, such as http://127.0.0.1:8000")
    parser.add_argument("--clients", default="1,64", help="a comma list; each count prints one line of JSON")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--prompt-tokens", type=int, default=128)
    parser.add_argument("--max-tokens", type=int, default=256)
    parser.add_argument(
        "--spread", type=float, default=0.5, help="lengths vary by this share, so clients fall out of step"
    )
    parser.add_argument("--temperature", type=float, default=0)
    settings = parser.parse_args()
    if urlsplit(settings.url).scheme != "http":
        parser.error("the URL must start with http://")
    for clients in settings.clients.split(","):
        print(json.dumps(measure(settings, int(clients))), flush=True)


if __name__ == "__main__":
    main()
