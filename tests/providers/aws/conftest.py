import functools
import time
from unittest import mock

import botocore.session
import pytest
from moto import mock_aws

from autoscaler.control.ports.clock import VirtualClock
from tests.support.ec2 import Ec2
from tests.support.ec2_account import Account

_one_loader = functools.cache(botocore.session.create_loader)


@pytest.fixture(scope="module")
def moto():
    """A fresh moto, and botocore's parsing of its models, would each take longer than a test does."""
    with mock_aws(), mock.patch("botocore.session.create_loader", _one_loader):
        yield


@pytest.fixture
def ec2(moto):
    # SQS stamps messages with the real time, so the virtual clock starts there.
    with Ec2(VirtualClock(time.time())).installed() as layer:
        layer.backend.reservations.clear()
        yield layer


@pytest.fixture
def account(ec2, tmp_path):
    return Account(ec2, tmp_path)
