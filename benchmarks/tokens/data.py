"""The seeded files that each task starts with, flaws included."""

import json
import math
from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta, timezone
from pathlib import Path
from random import Random

Files = dict[str, bytes]
SCRIPTS = Path(__file__).with_name("scripts")


def _lines(lines: Iterable[str], encoding: str = "utf-8") -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(encoding)


def _sales() -> Files:
    rng = Random(1)
    prices = {f"SKU-{n:03}": round(rng.uniform(5, 240), 2) for n in range(60)}
    categories = ["audio", "cables", "furniture", "lighting", "paper", "storage"]
    products = [
        f"{sku},{rng.choice(categories)},{price * rng.uniform(0.45, 0.8):.2f}"
        for sku, price in prices.items()
    ]
    customers = [
        f"C{n:04},{rng.choice(['North', 'South', 'East', 'West', 'Central'])},"
        f"{rng.choice(['consumer', 'small business', 'enterprise'])},"
        f"{date(2020, 1, 1) + timedelta(rng.randrange(1460))}"
        for n in range(500)
    ]
    statuses = ["completed"] * 14 + ["Completed", "COMPLETED", "refunded", "cancelled"]
    orders = []
    for n in range(4000):
        day = date(2024, 1, 1) + timedelta(n * 366 // 4000)
        sku = rng.choice(list(prices))
        orders.append(
            f"{10000 + n},{day.strftime('%d/%m/%Y' if n % 37 == 36 else '%Y-%m-%d')},"
            f"C{int(500 * rng.random() ** 2):04},{sku},{rng.randint(1, 9)},"
            f"{'$' if n % 53 == 52 else ''}{prices[sku]},"
            f"{rng.choice(['', '', '0', '0.05', '0.1', '0.3'])},{rng.choice(statuses)}"
        )
    header = "Order ID,Order Date,Customer,SKU,Qty,Unit Price,Discount,Status"
    return {
        "orders.csv": _lines([header, *orders, *orders[::100]]),
        "customers.csv": _lines(["id,region,segment,signup", *customers]),
        "products.csv": _lines(["sku,category,cost", *products]),
    }


def _incident() -> Files:
    rng = Random(2)
    midnight = datetime(2024, 6, 11, tzinfo=timezone.utc)
    requests, log = [], []
    for n in range(6000):
        moment = midnight + timedelta(seconds=int(n * 14.4))
        stamp = moment.strftime("%Y-%m-%dT%H:%M:%SZ")
        service = rng.choice(["auth", "catalog", "checkout", "search"])
        broken = service == "checkout" and "13:40" <= stamp[11:16] < "15:20"
        failed = rng.random() < (0.55 if broken else 0.006)
        status = rng.choice([503, 503, 500]) if failed else rng.choice([200] * 30 + [401, 404])
        latency = round(rng.lognormvariate(6.5 if broken else 4.3, 0.5))
        user = rng.randrange(800)
        line = json.dumps(
            {
                "ts": stamp,
                "service": service,
                "route": f"/{service}/{rng.choice(['get', 'list', 'update'])}",
                "status": str(status) if service == "auth" else status,
                "latency_ms": None if status == 500 else latency,
                "user": {"id": user, "plan": ["free", "free", "pro", "team"][user % 4]},
            }
        )
        requests.append(line[:41] if n % 2000 == 1234 else line)
        if broken and failed:
            log.append(f"{stamp} ERROR checkout pool exhausted size=5 waited={latency}ms")
        elif service == "checkout" and n % 5 == 0:
            log.append(f"{stamp} INFO checkout order {70000 + n} handled in {latency}ms")
    deploys = [
        "time;service;version;note",
        "2024-06-10 09:00;auth;1.8.2;routine",
        "2024-06-10 11:30;catalog;5.0.1;café menu import",
        "2024-06-10 15:00;checkout;2.3.9;routine",
        "2024-06-10 16:10;search;3.1.0;new ranking",
        "2024-06-11 10:05;search;3.1.1;typo fix",
        "2024-06-11 13:40;checkout;2.4.0;new database driver",
        "2024-06-11 15:20;checkout;2.4.1;hotfix",
    ]
    config = [
        f'[checkout."{version}"]\npool_size = {size}\ntimeout_ms = 3000\nretries = 2'
        for version, size in (("2.3.9", 50), ("2.4.0", 5), ("2.4.1", 50))
    ]
    return {
        "requests.jsonl": _lines(requests),
        "service.log": _lines(log),
        "deploys.csv": _lines(deploys, "latin-1"),
        "config.toml": _lines(config),
    }


def _rents() -> Files:
    return {"rentals_api.py": (SCRIPTS / "rentals_api.txt").read_bytes()}


def _sensors() -> Files:
    rng = Random(3)
    rows = ["time,room_a,room_b,room_c,room_d,outside,power_kw"]
    for n in range(90 * 24):
        moment = datetime(2024, 4, 1, tzinfo=timezone.utc) + timedelta(hours=n)
        sun = math.cos((moment.hour - 15) * math.pi / 12)
        outside = 10 + n / 240 + 6 * sun + rng.gauss(0, 1.2)
        rooms = [base + 0.4 * sun + rng.gauss(0, 0.3) for base in (3.5, 4, 3.8, 4.6)]
        rooms[2] += 0.03 * n / 24
        delivery = moment.weekday() in (1, 4) and moment.hour in (6, 7)
        rooms[3] += rng.uniform(2.5, 6) * delivery
        if n % 211 == 210:
            rooms[1] = -999
        power = 12 + 0.03 * outside**2 + 3 * delivery + rng.gauss(0, 0.8)
        values = ",".join(f"{value:.2f}" for value in (*rooms, outside, power))
        rows.append(f"{moment:%Y-%m-%d %H:%M},{values}")
    return {"readings.csv": _lines(rows)}


FILES: dict[str, Callable[[], Files]] = {
    "chain": dict,
    "sales": _sales,
    "incident": _incident,
    "rents": _rents,
    "sensors": _sensors,
}
