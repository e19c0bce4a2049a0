"""`status`."""

import json

from autoscaler.cli.options import AsJson
from autoscaler.client.connection import connect
from autoscaler.model.values import format_price


def status(as_json: AsJson = False) -> None:
    """Show the running loop's nodes, requests and waiting demand."""
    state = connect().call("GET", "/v1/status")
    if as_json:
        print(json.dumps(state))
        return
    print(f"{state['cluster_name']}: {len(state['nodes'])} nodes, {format_price(state['hourly_cost'])}")
    for node in state["nodes"]:
        print(f"{node['id']}  {node['type']}  {node['state']}")
    for request in state["requests"]:
        print(f"request {request['name']}: {request['state']}: {request['reason']}")
    for messages in state["messages"].values():
        print(*messages, sep="\n")
