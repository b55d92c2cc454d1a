"""A scheduler that leaves the choice of machines to Muster, with Python's standard library alone.

It lists the tasks that wait, starts each on the node that it is assigned, and takes work off a node that drains.

    MUSTER_URL=http://127.0.0.1:8080 MUSTER_TOKEN=... python3 examples/demand_scheduler.py examples/tasks.json
"""

import json
import os
import sys
import threading
import time
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

SOURCE = "example"
# Should this process die, its list and its claims run out, and the nodes go.
TTL = "2m"
RENEW_SECONDS = 30
NEWS = ("node.registered", "node.draining", "node.terminating")


class Refusal(Exception):
    def __init__(self, error):
        super().__init__(f"{error['code']}: {error['detail']}")
        self.code = error["code"]


def send(method, path, body=None):
    headers = {"Authorization": f"Bearer {os.environ['MUSTER_TOKEN']}"}
    if body is not None:
        headers["Content-Type"] = "application/json"
    data = None if body is None else json.dumps(body).encode()
    try:
        return urlopen(Request(os.environ["MUSTER_URL"].rstrip("/") + path, data, headers, method=method), timeout=60)
    except HTTPError as error:
        if error.headers.get_content_subtype().endswith("json"):
            raise Refusal(json.load(error)) from None
        raise


def call(method, path, body=None):
    with send(method, path, body) as response:
        return json.load(response)


def watch(stream, woken):
    """Reads server-sent events, and resumes after the last one whenever the stream breaks."""
    last = None
    while True:
        try:
            with stream or send("GET", "/v1/events" + (f"?after={last}" if last else "")) as lines:
                for line in lines:
                    field, _, value = line.decode().partition(":")
                    if field == "id":
                        last = value.strip()
                    elif field == "data" and json.loads(value)["type"] in NEWS:
                        woken.set()
        except (OSError, HTTPException, Refusal) as error:
            print(f"The event stream broke: {error}", file=sys.stderr)
        stream = None
        time.sleep(1)


def needs_of(task):
    return {"cpu": task["cpu"], "memory": task["memory"], "duration": f"{task['seconds']}s"}


def claim_path(task, node):
    return f"/v1/nodes/{node}/claims/{quote(task['id'], safe='')}"


def claim(task, node):
    """Makes or renews a claim. False if the node has yet to register, or is on its way out."""
    try:
        answer = call("PUT", claim_path(task, node), {**needs_of(task), "movable": True, "ttl": TTL})
        return answer["state"] == "registered"
    except Refusal as refusal:
        if refusal.code == "wrong_state":
            return False
        raise


def tend(waiting, running):
    """Ends the tasks that are done, queues again those whose node is leaving, and renews the claims of the rest."""
    for task, node, ends_at in list(running.values()):
        done = ends_at <= time.monotonic()
        if not done and claim(task, node):
            continue
        # A real scheduler would stop or checkpoint the work here, before it releases the claim.
        call("DELETE", claim_path(task, node))
        del running[task["id"]]
        if not done:
            waiting[task["id"]] = task
        print(task["id"], "ended on" if done else "left", node, flush=True)


def place(waiting, running):
    tasks = [{"id": task["id"], **needs_of(task)} for task in waiting.values()]
    answer = call("PUT", f"/v1/demands/{SOURCE}", {"tasks": tasks, "ttl": TTL})
    for entry in answer["unplaced"]:
        print(f"{tasks[entry['task']]['id']} waits. {entry['reason']}", file=sys.stderr)
    for assignment in answer["assignments"]:
        task, node = waiting[assignment["task"]], assignment["node"]
        if claim(task, node):
            # A real scheduler would start the work here, now that the claim protects it.
            running[task["id"]] = (waiting.pop(task["id"]), node, time.monotonic() + task["seconds"])
            print(task["id"], "started on", node, flush=True)


def main(path):
    with open(path, encoding="utf-8") as file:
        waiting = {task["id"]: task for task in json.load(file)}
    running = {}
    woken = threading.Event()
    threading.Thread(target=watch, args=(send("GET", "/v1/events"), woken), daemon=True).start()
    while True:
        woken.clear()
        tend(waiting, running)
        place(waiting, running)
        if not waiting and not running:
            return
        woken.wait(min([RENEW_SECONDS, *(ends_at - time.monotonic() for _, _, ends_at in running.values())]))


if __name__ == "__main__":
    try:
        main(sys.argv[1] if len(sys.argv) > 1 else "tasks.json")
    except Refusal as refusal:
        sys.exit(str(refusal))
