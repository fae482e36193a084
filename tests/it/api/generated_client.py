"""Drives every route through a client generated from the server's OpenAPI document.

Arguments: the server's URL, its token, and a run of invoice.yaml that waits for its signal.
It prints the name of each operation that it called.
"""

import sys
from datetime import UTC, datetime

from generated import AuthenticatedClient, models
from generated.api.events import (
    discard_dead_letters,
    list_dead_letters,
    list_event_backlogs,
    replay_dead_letters,
)
from generated.api.fleet import list_hosts, list_versions, list_workflows
from generated.api.runs import (
    cancel_run,
    cancel_runs,
    create_batch,
    create_run,
    delete_run,
    get_artifact,
    get_history,
    get_run,
    get_stage_output,
    list_artifacts,
    list_logs,
    list_messages,
    list_runs,
    purge_runs,
    redrive_run,
    redrive_runs,
    send_message,
    send_or_create,
    signal_run,
    wait_for_run,
)

url, token, invoice = sys.argv[1:]
client = AuthenticatedClient(url, token, raise_on_unexpected_status=True)


def call(operation, *path, **arguments):
    print(operation.__name__.split(".")[-1])
    return operation.sync_detailed(*path, client=client, **arguments).parsed


assert call(get_run, "order-1041").input_["order"] == 1041
assert call(get_stage_output, invoice, "render") == {"pages": 2}
logs = call(list_logs, invoice).entries
assert "fetched 14 lines" in [entry.message for entry in logs]
assert {type(entry) for entry in logs} == {models.LogEntry, models.ProgressEntry}
history = call(get_history, invoice)
assert history.attempts[0].stage_id == "fetch"
assert history.annotations[0].value == "low"
[artifact] = call(list_artifacts, invoice)
download = call(get_artifact, invoice, artifact.name, entry=artifact.id)
assert download.payload.read() == b"<script>\xff\x1b[2J"
assert call(signal_run, invoice, "approve", body={"by": "finance"}).accepted
assert call(wait_for_run, invoice, timeout=300).output == {"by": "finance"}

later = datetime(2130, 1, 31, tzinfo=UTC)
request = models.RunRequest(workflow="echo", input_=[1], start_at=later)
held = call(create_run, body=request, idempotency_key="held").run_id
assert call(cancel_run, held, body=None).accepted
assert call(list_runs, status=models.RunStatus.CANCELLED).runs[0].run_id == held
assert call(redrive_run, held, body=models.RedriveRequest(from_start=True)).run_id == held
batch = models.BatchRequest(workflow="echo", inputs=[1, {"a": 2}])
assert len(call(create_batch, body=batch)) == 2
assert call(create_run, body=models.RunRequest(workflow="nothing")).code == "UNKNOWN_WORKFLOW"

# The invoice has ended, and `echo` receives no messages.
assert call(send_message, invoice, "notes", body=1).code == "CONFLICT"
first_message = models.MessageRequest(workflow="echo", key="new", channel="notes", payload=1)
assert "receives messages" in call(send_or_create, body=first_message).detail
assert call(list_messages, invoice).messages == []

assert "invoice" in [info.workflow for info in call(list_workflows)]
assert call(list_versions, workflow="invoice")[0].version == "2"
assert "billing-0" in [host.worker_id for host in call(list_hosts)]

assert sum(backlog.dead_letters for backlog in call(list_event_backlogs)) == 2
first, second = call(list_dead_letters)
assert call(replay_dead_letters, body=models.DeadLetterChoice(run_id=first.run_id)).count == 1
assert call(discard_dead_letters, body=models.DeadLetterChoice(run_id=second.run_id)).count == 1

assert call(cancel_runs, body=None, label=["a=1", "b=2"]).matched == 0
assert call(redrive_runs, body=None, error="NONE").matched == 0
assert call(purge_runs, body=None, until="1d").matched == 0
assert call(delete_run, "nothing").code == "NOT_FOUND"
