import functools
import time
from unittest import mock

import botocore.session
import pytest
from botocore.client import ClientCreator
from moto import mock_aws
from moto.core import DEFAULT_ACCOUNT_ID, responses
from moto.ec2.models.instance_types import InstanceTypeBackend
from moto.ssm.models import ssm_backends

from autoscaler.control.ports.clock import VirtualClock
from tests.support.ec2 import REGION, Ec2
from tests.support.ec2_account import Account
from tests.support.ec2_pricing import PricingApi

_one_loader = functools.cache(botocore.session.create_loader)
_CLIENT_CLASSES, _METHOD_NAMES = {}, {}


def _one_class(creator, service, model, create=ClientCreator._create_client_class):
    """For all the clients of a service: EC2's has some 700 methods."""
    if service not in _CLIENT_CLASSES:
        _CLIENT_CLASSES[service] = create(creator, service, model)
    return _CLIENT_CLASSES[service]


def _method_names(cls, look_up=responses.method_names_from_class):
    """moto looks them up for each request. `Ec2` adds a method while it is installed."""
    if (key := (cls, len(vars(cls)))) not in _METHOD_NAMES:
        _METHOD_NAMES[key] = look_up(cls)
    return _METHOD_NAMES[key]


@pytest.fixture(scope="module")
def moto():
    """A fresh moto, and botocore's parsing of its models, would each take longer than a test does."""
    one_class = mock.patch.object(ClientCreator, "_create_client_class", _one_class)
    method_names = mock.patch.object(responses, "method_names_from_class", _method_names)
    with mock_aws(), mock.patch("botocore.session.create_loader", _one_loader), one_class, method_names:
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


@pytest.fixture
def few_families(monkeypatch):
    """For a test that asks for all types: describing the whole catalogue takes seconds."""
    families = {"a1", "c1", "c6g", "g4ad", "g4dn", "g6f", "m1", "m5", "p3dn", "p4d"}
    kept = [each for each in InstanceTypeBackend.instance_types if each["InstanceType"].partition(".")[0] in families]
    monkeypatch.setattr(InstanceTypeBackend, "instance_types", kept)
