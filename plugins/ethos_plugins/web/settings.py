"""The `[plugins.web]` table."""

from ipaddress import ip_network
from typing import Literal

from attrs import field, frozen
from attrs.validators import ge, gt, le

from ethos_runtime import Secret


@frozen(kw_only=True)
class Settings:
    provider: Literal["brave", "tavily", "searxng"] | None = None
    base_url: str | None = field(default=None, repr=False)
    brave_api_key: Secret = Secret(env="BRAVE_API_KEY")
    tavily_api_key: Secret = Secret(env="TAVILY_API_KEY")
    # Addresses, networks and host names that web_extract may reach although they are not public.
    allow_private: tuple[str, ...] = ()
    max_bytes: int = field(default=2_000_000, validator=ge(1))
    timeout_s: float = field(default=30, validator=[gt(0), le(100)])

    def __attrs_post_init__(self) -> None:
        if self.base_url and not self.provider:
            raise ValueError('base_url needs a provider, such as provider = "searxng"')
        for entry in self.allow_private:
            if "/" in entry:
                ip_network(entry, strict=False)
