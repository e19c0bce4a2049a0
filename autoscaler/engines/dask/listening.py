"""Where a scheduler that is started here listens."""

import ipaddress
import socket
from contextlib import suppress

import psutil

from autoscaler.config.cluster import Config
from autoscaler.engines.dask.settings import AUTO, Settings, is_all_local
from autoscaler.model.errors import AutoscalerError, BadInput, shown

_HOSTS_TRIED = 3
_ANY_PORT = 9


def listening_host(settings: Settings, config: Config) -> str:
    if host := getattr(settings, "host", None) or settings.scheduler_host:
        return str(host)
    own = _own_addresses()
    if (interface := settings.scheduler_options.get("interface") or settings.interface or AUTO) != AUTO:
        if interface not in own:
            raise BadInput(
                f"this machine has no interface {shown(interface)} with an address, but {', '.join(own)}; "
                "if only the nodes have it, name another for the scheduler in scheduler_options.interface"
            )
        return own[interface][0]
    if is_all_local(config):
        return "127.0.0.1"
    usable = [address for addresses in own.values() for address in addresses if _is_for_others(address)]
    if len(usable) > 1:
        # A login host often has a public interface, to which its name leads, and which compute hosts cannot reach.
        for host in (*_compute_hosts(config), socket.gethostname()):
            if (address := _source_for(host)) in usable:
                return address
    return usable[0] if usable else "127.0.0.1"


def _own_addresses() -> dict[str, list[str]]:
    states = psutil.net_if_stats()
    found = {
        name: [entry.address for entry in entries if entry.family == socket.AF_INET]
        for name, entries in psutil.net_if_addrs().items()
        if (link := name.partition(":")[0]) in states and states[link].isup
    }
    return {name: addresses for name, addresses in found.items() if addresses}


def _is_for_others(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    return not (parsed.is_loopback or parsed.is_link_local)


def _compute_hosts(config: Config) -> list[str]:
    """A batch queue can name them."""
    for choice in config.providers.values():
        with suppress(AutoscalerError, OSError):
            if hasattr(choice.settings, "compute_hosts") and (hosts := choice.settings.compute_hosts()):
                return list(dict.fromkeys(hosts))[:_HOSTS_TRIED]
    return []


def _source_for(host: str) -> str:
    """This machine's address on the route to a host. Connecting a datagram socket sends nothing."""
    with suppress(OSError, UnicodeError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, _ANY_PORT))
        return str(probe.getsockname()[0])
    return ""
