"""Whatever is in a file, a reader gives a result or a refusal that names the file."""

import gzip
import math
import os
import random
import re

import pytest

from autoscaler.config.prices import read_price_file
from autoscaler.model.errors import BadInput
from autoscaler.service.plugins import read_config
from autoscaler.sim.formats.columns import parse_mapping
from autoscaler.sim.stock import read_stock
from autoscaler.sim.trace import read_trace
from tests.config.test_prices import EXPORTS
from tests.sim.test_formats import DECLARED, GRID_ENGINE_JSON, LOGS, PODS, SWF

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "60"))
ODD = [
    *("", " ", "-1", "0", "1e999", "1e-999", "9" * 400, "9" * 19, "nan", "inf", "²", "٣", "1_0", "1,5", ".", "+", "1K"),
    *(
        '"',
        "|",
        ",",
        ";",
        ":",
        "=",
        "\n",
        "\t",
        "\0",
        "[",
        "Unknown",
        "0:61",
        "99-99:99",
        "0001-01-01T00:00:00",
        "3 \u017fep 2024",
    ),
    *(
        "31 Feb 2024",
        "9999-12-31T23:59:59",
        "45415.5",
        "9P",
        "1/0",
        "$",
        "cpu=",
        "node=999999",
        "nodes",
        "end",
        "count",
    ),
]
TABLE = (
    "id;Submitted;Run time (min);cores;mem_gb;nodes;priority\n1;3 May 2024 14:00;1,5;4;8;2;0\n2;4 May 2024;9;1;1;1;3\n"
)
TIMES = "submit,start,end,duration,gpus_per_node,status\n1714744800000,1714744800000,1714744890000,90,1,done\n"
OLD_SACCT = "JobID|Start|CPUTime|NCPUS|NodeList|ReqMem|ReqGRES\n7|1700000000|1-02:00|4|a[1-2]|100Mc|gpu:k80:1\n"


def trace(path, *mapped):
    for task in read_trace(path, DECLARED, [parse_mapping(each) for each in mapped]).tasks:
        assert 0 <= task.submit_s < math.inf and 0 <= task.duration_s < math.inf and task.nodes >= 1
        assert all(amount > 0 for amount in task.shape.resources.values())


def prices(path):
    rows = read_price_file(read_config({"price_file": str(path), "available_instance_types": {"a": {}}}))
    assert all(0 <= row.price < math.inf for row in rows.values())


SAMPLES = [
    *((trace, path.read_text()) for path in sorted(LOGS.iterdir())),
    *((trace, text) for text in (SWF, PODS, TABLE, TIMES, OLD_SACCT)),
    (trace, GRID_ENGINE_JSON),
    (trace, (LOGS.parent / "recording-format-1.jsonl").read_text()),
    (lambda path: trace(path, "start=2:ms", "end=3:days", "memory=4:MiB"), "x,0,5,8\ny,60,6,8\n"),
    (read_stock, "at_s,type,zone,spot_stock\n0,a,z,1\n60,a,z,0\n"),
    *((prices, text) for text in EXPORTS.values()),
]


def mutated(text, draw):
    parts = re.split(r"([|,;:= \n\"])", text)
    for _ in range(draw.choice((1, 1, 2, 5))):
        at = draw.choice([at for at, part in enumerate(parts) if part.strip(" ")] or [0])
        parts[at] = draw.choice((draw.choice(ODD), draw.choice(ODD), draw.choice(parts), parts[at] + draw.choice(ODD)))
    data = "".join(parts).encode()
    data = gzip.compress(data, mtime=0) if draw.random() < 0.05 else data
    at = draw.randrange(len(data) + 1)
    return draw.choice((*[data] * 6, data[:at], data[:at] + draw.randbytes(2) + data[at:]))


@pytest.mark.parametrize("number", range(len(SAMPLES)))
def test_any_file_gives_a_result_or_a_refusal(tmp_path, number):
    (read, sample), draw, path = SAMPLES[number], random.Random(number), tmp_path / "fuzzed"
    for _ in range(ROUNDS):
        path.write_bytes(mutated(sample, draw))
        try:
            read(path)
        except BadInput as error:
            assert str(path) in str(error) and len(str(error)) < 1000
