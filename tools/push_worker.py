"""The smallest worker for the push engine: it announces itself, runs nothing, and accepts its drain."""

import json
import os
import time
import urllib.request

URL = f"{os.environ['AUTOSCALER_ADDRESS']}/v1/push/workers/{os.environ['AUTOSCALER_NODE_ID']}"
HEADERS = {"Authorization": f"Bearer {os.environ['AUTOSCALER_TOKEN']}"}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(method: str, url: str, body: object) -> dict[str, bool]:
    with DIRECT.open(
        urllib.request.Request(url, json.dumps(body).encode(), HEADERS, method=method), timeout=10
    ) as answer:
        return dict(json.load(answer))


def main() -> None:
    while True:
        try:
            orders = call("PUT", URL, {"resources": json.loads(os.environ["AUTOSCALER_RESOURCES"]), "running": []})
            if orders["drain"]:
                # A real worker first stops taking work, and refuses if it holds any.
                call("POST", f"{URL}/drain", {"accepted": True})
        except OSError as error:
            print("the loop does not answer:", error, flush=True)
        time.sleep(0.5)


if __name__ == "__main__":
    main()
