"""The Pricing API, which moto lacks."""

import json
from contextlib import contextmanager
from unittest import mock

from botocore.client import BaseClient
from botocore.exceptions import ReadTimeoutError


class PricingApi:
    def __init__(self):
        self.prices, self.currency, self.page_size = {"m5.large": 0.096, "c5.large": 0.085}, "USD", 100
        self.calls, self.clients, self.is_down = [], [], False
        self.fails = lambda page: False

    @contextmanager
    def installed(self):
        real = BaseClient._make_api_call

        def call(client, action, parameters):
            if action != "GetProducts":
                return real(client, action, parameters)
            self.clients.append(client)
            return self._get_products(parameters)

        with mock.patch.object(BaseClient, "_make_api_call", call):
            yield self

    def _get_products(self, parameters):
        self.calls.append(terms := {each["Field"]: each["Value"] for each in parameters["Filters"]})
        page = int(parameters.get("NextToken", 0))
        if self.is_down or self.fails(page):
            raise ReadTimeoutError(endpoint_url="https://pricing.invalid")
        products = [
            {
                "product": {"attributes": {"instanceType": name}},
                "terms": {"OnDemand": {"a": {"priceDimensions": {"b": {"pricePerUnit": {self.currency: str(price)}}}}}},
            }
            for name, price in self.prices.items()
            if terms.get("instanceType", name) == name
        ][page * self.page_size :]
        following = {"NextToken": str(page + 1)} if len(products) > self.page_size else {}
        return {"PriceList": [json.dumps(each) for each in products[: self.page_size]], **following}
