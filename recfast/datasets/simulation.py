"""A simulated utility company: 360 subscribers choose among 24 services."""

from collections.abc import Iterator

import numpy as np

from recfast.data import Ids, Interactions, ItemFeatures
from recfast.datasets.dataset import Dataset
from recfast.kernels import LCG

N_SUBSCRIBERS, FIRST_ID = 360, 20001
# `share` is the adoption rate of a service. It is a simulation parameter, and is not a feature.
COLUMNS = ("item", "area", "channel", "paid", "commitment", "appointment", "share")
SERVICES = (
    ("autopay", "payment", "online", 0, 0, 0, 0.9),
    ("e_invoice", "notification", "online", 0, 0, 0, 0.85),
    ("payment_reminder", "notification", "online", 0, 0, 0, 0.78),
    ("instalments", "payment", "branch", 0, 1, 0, 0.62),
    ("remote_reading", "metering", "field", 0, 1, 1, 0.55),
    ("outage_alerts", "notification", "online", 0, 0, 0, 0.5),
    ("debt_restructuring", "payment", "branch", 0, 1, 0, 0.44),
    ("address_update", "contract", "online", 0, 0, 0, 0.4),
    ("meter_replacement", "metering", "field", 1, 0, 1, 0.36),
    ("usage_report", "notification", "online", 0, 0, 0, 0.32),
    ("bill_dispute", "payment", "branch", 0, 0, 0, 0.28),
    ("subscription_transfer", "contract", "branch", 0, 0, 0, 0.25),
    ("leak_inspection", "metering", "field", 0, 0, 1, 0.22),
    ("maintenance_plan", "plumbing", "field", 1, 1, 1, 0.19),
    ("second_meter", "metering", "field", 1, 0, 1, 0.16),
    ("business_tariff", "contract", "branch", 0, 1, 0, 0.14),
    ("pressure_regulator", "plumbing", "field", 1, 0, 1, 0.12),
    ("irrigation_tariff", "contract", "branch", 0, 1, 0, 0.1),
    ("meter_relocation", "metering", "field", 1, 0, 1, 0.09),
    ("shared_area_split", "contract", "branch", 0, 1, 0, 0.08),
    ("compliance_report", "plumbing", "field", 1, 0, 1, 0.07),
    ("late_fee_waiver", "payment", "branch", 0, 0, 0, 0.06),
    ("mobile_access", "notification", "online", 0, 0, 0, 0.05),
    ("extra_line", "plumbing", "field", 1, 1, 1, 0.04),
)
# The affinity of each area for the four subscriber segments: savers, payers, businesses and newcomers.
AFFINITY = {
    "payment": (0.5, 1.9, 0.7, 0.8),
    "metering": (1.7, 0.5, 0.9, 0.7),
    "contract": (0.6, 0.6, 1.6, 1.8),
    "notification": (1.5, 1.1, 0.7, 1.3),
    "plumbing": (0.6, 0.3, 1.9, 0.7),
}


def subscribers() -> Dataset:
    """Simulate 577 timestamped events, identical on every platform, and 11 binary item features.

    It requires no files or extras. `users` has all 360 subscribers, including the 80 without events.
    """
    items = {name: list(column) for name, column in zip(COLUMNS, zip(*SERVICES, strict=True), strict=True)}
    features = ItemFeatures.from_frame(
        items, "item", categories=["area", "channel"], numbers=["paid", "commitment", "appointment"]
    )
    events = [(user_index, *choice) for user_index in range(N_SUBSCRIBERS) for choice in _simulate_choices(user_index)]
    user_indices, services, times = (np.array(column) for column in zip(*events, strict=True))
    users = Ids(FIRST_ID + np.arange(N_SUBSCRIBERS, dtype=np.int64))
    data = Interactions(users, features.ids, user_indices.astype(np.int32), services.astype(np.int32), times=times)
    return Dataset(data, features, items)


def _simulate_choices(user_index: int) -> Iterator[tuple[int, float]]:
    """Yield (service index, timestamp) for one subscriber. The discarded draws are part of the definition."""
    rng = LCG(20260218 + 7919 * user_index)
    segment, activity = rng.integers(4), 0.35 + 1.15 * rng.random() ** 1.6
    for service, (_, area, *_, share) in enumerate(SERVICES):
        is_shown = rng.random() < min(0.95, 0.72 * share**0.55)
        if not is_shown:
            rng.advance(3)
        elif rng.random() < min(0.95, AFFINITY[area][segment] * share * activity * 0.55):
            yield service, rng.random()
            if rng.random() < 0.32:
                rng.advance(1)
