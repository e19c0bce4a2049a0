"""Whether a node can reach anything outside its VPC. EC2 launches one that cannot, which then fails its set-up."""

from collections.abc import Sequence
from functools import cache

from autoscaler.providers.aws.api import Api, Json, filters
from autoscaler.providers.aws.catalogue import Place
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.node_config import Parameters

_EVERYWHERE = ("0.0.0.0/0", "0.0.0.0/1", "128.0.0.0/1")
_SERVICES = ("s3", "ssm")


class Network:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._in_vpc = cache(self._described)

    def dead_end(self, place: Place, parameters: Parameters, downloads: bool) -> str:
        """Why the subnet cannot reach the internet, or empty. Raises AwsError if the route tables cannot be read."""
        subnets = self._in_vpc("Subnets", place.vpc)
        subnet = next((each for each in subnets if each["SubnetId"] == place.subnet), {})
        if self._api.endpoint_url and subnet.get("DefaultForAz"):
            return ""  # an emulator's default VPC lacks the gateway that AWS's has
        if not (table := self._table(place)):
            return ""  # the owner of a shared subnet may keep its table from view
        targets = [
            route.get("GatewayId", "")
            for route in table.get("Routes", ())
            if route.get("DestinationCidrBlock") in _EVERYWHERE and route.get("State") != "blackhole"
        ]
        if not targets:
            cause = "has no route to the internet"
        elif all(target.startswith("igw-") for target in targets) and not _is_public(subnet, parameters):
            cause = "has only an internet gateway, and gives no public address"
        else:
            return ""
        unreached = " and ".join(name.upper() for name in _SERVICES if not self._has_endpoint(place, table, name))
        if not unreached and not downloads:
            return ""
        effect = "download packages" + (f" or reach {unreached}" if unreached else "")
        remedy = "use a NAT gateway or public addresses, or else VPC endpoints and `mirrors`"
        return f"{place.subnet} {cause}, so without a proxy its nodes cannot {effect}; {remedy}"

    def _table(self, place: Place) -> Json | None:
        tables = self._in_vpc("RouteTables", place.vpc)
        links = [(link, table) for table in tables for link in table.get("Associations", ())]
        own = (table for link, table in links if link.get("SubnetId") == place.subnet)
        return next(own, None) or next((table for link, table in links if link.get("Main")), None)

    def _has_endpoint(self, place: Place, table: Json, service: str) -> bool:
        return any(
            each["ServiceName"].endswith(f".{service}")
            and each.get("State", "").lower() == "available"
            and (each.get("VpcEndpointType") == "Interface" or table["RouteTableId"] in each.get("RouteTableIds", ()))
            for each in self._in_vpc("VpcEndpoints", place.vpc)
        )

    def _described(self, what: str, vpc: str) -> Sequence[Json]:
        try:
            return list(self._api.pages("ec2", f"Describe{what}", filters(vpc_id=[vpc]), what))
        except AwsError as error:
            if what == "VpcEndpoints" and error.is_denied:
                return []
            raise


def _is_public(subnet: Json, parameters: Parameters) -> bool:
    """EC2 gives no public address to an instance with several interfaces. An existing one may have its own."""
    interfaces = parameters.get("NetworkInterfaces") or [{}]
    if any("NetworkInterfaceId" in each for each in interfaces):
        return True
    return bool(
        interfaces[0].get("AssociatePublicIpAddress", len(interfaces) == 1 and subnet.get("MapPublicIpOnLaunch"))
    )
