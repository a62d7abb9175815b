"""Which addresses a model may make the host connect to. Nothing here does any I/O."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Older Pythons take the first for public. The second is Azure's host agent, which every VM can reach.
_NOT_PUBLIC = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


def may_connect(host: str, address: str, allow_private: Iterable[str] = ()) -> bool:
    """Whether `address`, which `host` resolved to, is public or listed by address, network or host name."""
    ip = _unwrapped(ip_address(address))
    return _is_public(ip) or any(_lists(entry, host, ip) for entry in allow_private)


def _unwrapped(ip: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """An IPv6 address that stands for an IPv4 one is judged as that."""
    if isinstance(ip, IPv4Address):
        return ip
    return IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour or ip


def _is_public(ip: IPv4Address | IPv6Address) -> bool:
    if isinstance(ip, IPv6Address):
        return ip in _GLOBAL_UNICAST and ip.is_global
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _NOT_PUBLIC)


def _lists(entry: str, host: str, ip: IPv4Address | IPv6Address) -> bool:
    try:
        return ip in ip_network(entry, strict=False)
    except ValueError:
        return entry.lower() == host.lower().rstrip(".")
