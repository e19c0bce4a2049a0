import functools
import time
from unittest import mock

import botocore.session
import pytest
from moto import mock_aws
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ssm.models import ssm_backends

from autoscaler.control.ports.clock import VirtualClock
from tests.support.ec2 import REGION, Ec2
from tests.support.ec2_account import Account
from tests.support.ec2_pricing import PricingApi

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
        ssm = ssm_backends[DEFAULT_ACCOUNT_ID][REGION]
        for name in [each for each in dict.keys(ssm._parameters) if each.startswith("/autoscaler/")]:
            ssm.delete_parameter(name)
        yield layer


@pytest.fixture
def account(ec2, tmp_path):
    return Account(ec2, tmp_path)


@pytest.fixture
def pricing():
    with PricingApi().installed() as api:
        yield api
