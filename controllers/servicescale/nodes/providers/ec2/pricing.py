"""A region's catalog: its instance types, the zones that offer them, and their prices."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import orjson

from nodepack import InstanceType, Offering
from servicescale.nodes.providers.ec2.client import AwsSession, RegionalClient, build_filters
from servicescale.nodes.providers.ec2.instance_types import InstanceTypeInfo, NodeSettings
from servicescale.nodes.providers.interface import ProviderError
from servicescale.runtime.clock import SYSTEM_CLOCK, Clock
from servicescale.runtime.tasks import cancel

log = logging.getLogger(__name__)
T = TypeVar("T", bound=Collection[Any])

_HOUR = 3600
_RETRY_SECONDS = 60
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
# The price list has most bare metal under dedicated tenancy only.
_PRODUCTS = (
    {"productFamily": "Compute Instance (bare metal)", "tenancy": "Dedicated"},
    {"productFamily": "Compute Instance", "tenancy": "Shared"},
)


@dataclass(frozen=True, slots=True)
class RegionalCatalog:
    instance_types: list[InstanceTypeInfo]
    zones: Mapping[str, set[str]]
    """By instance type."""
    on_demand_prices: Mapping[str, float]
    """By instance type."""
    spot_prices: Mapping[tuple[str, str], float]
    """By instance type and zone."""
    price_errors: Sequence[ProviderError] = ()
    """Why the prices are only the last known ones."""

    def build_offerings(self, info: InstanceTypeInfo) -> list[Offering]:
        """Return the type's offerings. An offering with no price would look free, so it is left out."""
        offerings = []
        for zone in sorted(self.zones.get(info.name, ())):
            for capacity_type in info.capacity_types:
                if price := self._find_price(info.name, zone, capacity_type):
                    offerings.append(Offering(zone, capacity_type, price))
        return offerings

    def _find_price(self, instance_type: str, zone: str, capacity_type: str) -> float | None:
        if capacity_type == "spot":
            return self.spot_prices.get((instance_type, zone))
        return self.on_demand_prices.get(instance_type)


class _RefreshingCache(Generic[T]):
    """The last good result of one query. Only the first read waits for AWS: later refreshes run in the background."""

    def __init__(self, description: str, ttl_seconds: float, fetch: Callable[[], Awaitable[T]], clock: Clock) -> None:
        self._description = description
        self._ttl_seconds = ttl_seconds
        self._fetch = fetch
        self._clock = clock
        self._value: T | None = None
        self._refresh_at = 0.0
        self._lock = asyncio.Lock()
        self.refresh_task: asyncio.Task[None] | None = None
        # Why the last query failed, if it did.
        self.error: ProviderError | None = None

    async def get(self, fallback: T | None = None) -> T:
        """`fallback` stands in for as long as no query has worked."""
        async with self._lock:
            if self._value is None:
                try:
                    self._value = await self._load()
                except ProviderError as error:
                    self.error = error
                    if not fallback:
                        raise
                    return fallback
            elif self._needs_refresh():
                self.refresh_task = asyncio.create_task(self._refresh())
            return self._value

    def _needs_refresh(self) -> bool:
        is_refreshing = self.refresh_task is not None and not self.refresh_task.done()
        return not is_refreshing and self._clock.monotonic() >= self._refresh_at

    async def _load(self) -> T:
        value = await self._fetch()
        if not value:
            raise ProviderError("EmptyCatalog", f"AWS listed no {self._description}")
        self._refresh_at = self._clock.monotonic() + self._ttl_seconds
        self.error = None
        return value

    async def _refresh(self) -> None:
        self._refresh_at = self._clock.monotonic() + _RETRY_SECONDS
        try:
            self._value = await self._load()
        except ProviderError as error:
            self.error = error
            log.warning("keeping the last %s: %s", self._description, error)


class RegionalCatalogCache:
    """Keeps one region's catalog current. Each part is refreshed about as often as it changes."""

    def __init__(self, client: RegionalClient, clock: Clock) -> None:
        self._client = client
        self._clock = clock
        self._instance_types = _RefreshingCache("instance types", 12 * _HOUR, self._fetch_instance_types, clock)
        self._zones = _RefreshingCache("zone offerings", _HOUR, self._fetch_zones, clock)
        self._on_demand_prices = _RefreshingCache("on-demand prices", 12 * _HOUR, self._fetch_on_demand_prices, clock)
        self._spot_prices = _RefreshingCache("spot prices", 600, self._fetch_spot_prices, clock)

    async def get(self, published: Sequence[InstanceType] = ()) -> RegionalCatalog:
        """`published` is a class's last catalog, whose prices outlast a restart while AWS gives none."""
        last_on_demand_prices = {}
        last_spot_prices = {}
        for instance_type in published:
            for offering in instance_type.offerings:
                if offering.capacity_type == "spot":
                    last_spot_prices[instance_type.name, offering.zone] = offering.price
                else:
                    last_on_demand_prices[instance_type.name] = offering.price
        return RegionalCatalog(
            instance_types=await self._instance_types.get(),
            zones=await self._zones.get(),
            on_demand_prices=await self._on_demand_prices.get(last_on_demand_prices),
            spot_prices=await self._spot_prices.get(last_spot_prices),
            price_errors=[cache.error for cache in (self._on_demand_prices, self._spot_prices) if cache.error],
        )

    async def close(self) -> None:
        caches = (self._instance_types, self._zones, self._on_demand_prices, self._spot_prices)
        await cancel(cache.refresh_task for cache in caches if cache.refresh_task)

    async def _fetch_instance_types(self) -> list[InstanceTypeInfo]:
        infos = []
        async for raw in self._client.paginate("ec2:DescribeInstanceTypes", "InstanceTypes", MaxResults=100):
            if info := InstanceTypeInfo.parse(raw):
                infos.append(info)
        return sorted(infos, key=lambda info: info.name)

    async def _fetch_zones(self) -> dict[str, set[str]]:
        zones: dict[str, set[str]] = {}
        async for offering in self._client.paginate(
            "ec2:DescribeInstanceTypeOfferings",
            "InstanceTypeOfferings",
            LocationType="availability-zone",
            MaxResults=1000,
        ):
            zones.setdefault(offering["InstanceType"], set()).add(offering["Location"])
        return zones

    async def _fetch_on_demand_prices(self) -> dict[str, float]:
        prices: dict[str, float] = {}
        for product in _PRODUCTS:
            terms = {"regionCode": self._client.region, **_PLAIN_LINUX, **product}
            filters = [{"Type": "TERM_MATCH", "Field": name, "Value": value} for name, value in terms.items()]
            async for entry in self._client.paginate(
                "pricing:GetProducts", "PriceList", ServiceCode="AmazonEC2", Filters=filters, MaxResults=100
            ):
                prices |= _parse_price_entry(entry)
        return prices

    async def _fetch_spot_prices(self) -> dict[tuple[str, str], float]:
        # A history that starts now holds the current price, and sometimes the previous price too.
        history = await self._client.list_all(
            "ec2:DescribeSpotPriceHistory",
            "SpotPriceHistory",
            StartTime=self._clock.now(),
            Filters=build_filters({"product-description": ["Linux/UNIX", "Linux/UNIX (Amazon VPC)"]}),
            MaxResults=1000,
        )
        prices = {}
        for entry in sorted(history, key=lambda entry: entry["Timestamp"]):
            prices[entry["InstanceType"], entry["AvailabilityZone"]] = float(entry["SpotPrice"])
        return prices


async def fetch_regional_catalog(region: str) -> list[InstanceType]:
    """Return every instance type that a region offers, as nodes with the default settings."""
    session = AwsSession()
    try:
        client = await session.open_region(region)
        catalog = await RegionalCatalogCache(client, SYSTEM_CLOCK).get()
    finally:
        await session.close()
    instance_types = []
    for info in catalog.instance_types:
        if offerings := catalog.build_offerings(info):
            instance_types.append(info.to_instance_type(offerings, region, NodeSettings(), zone_ids={}))
    return instance_types


def _parse_price_entry(text: str) -> dict[str, float]:
    """Return the price by instance type from one entry of the price list, which is a JSON document of its own."""
    try:
        entry = orjson.loads(text)
        amounts: list[float] = []
        for term in entry["terms"].get("OnDemand", {}).values():
            for dimension in term["priceDimensions"].values():
                amounts += map(float, dimension["pricePerUnit"].values())
        if not any(amounts):
            return {}
        return {entry["product"]["attributes"]["instanceType"]: max(amounts)}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        log.warning("skipping an entry of the price list: %r", error)
        return {}
