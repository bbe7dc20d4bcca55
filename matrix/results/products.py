"""What a run printed and wrote, and what its reference did, in its cell's folder."""

import json
from collections.abc import Callable
from dataclasses import asdict

from matrix.core.adapters import adapter_for
from matrix.core.errors import UsageError
from matrix.core.model.digest import digest
from matrix.core.model.result import Run
from matrix.core.protocol.comparison import Baseline, Product
from matrix.results.folder import ResultsWriter


def store_product(product: Product, stem: str, folder: ResultsWriter) -> tuple[str | None, str]:
    """Return the file's name, which an empty product does without, and the product's digest."""
    files = product.files or {}
    name = None
    if product.lines or files:
        name = folder.write(f"{stem}.product.json", json.dumps(asdict(product)).encode())
    return name, digest(product.lines, {n: file.blocks for n, file in files.items()})


def read_product(run: Run, read: Callable[[str], str]) -> Product | None:
    """Return None if the file is missing or damaged. The run then takes no part in comparing."""
    if run.product is None:
        return Product(lines={}, pids=[]) if run.product_digest else None
    try:
        return adapter_for(Product).validate_python(json.loads(read(run.product)))
    except (ValueError, RecursionError):
        return None


def store_baseline(baseline: Baseline, stem: str, folder: ResultsWriter) -> str:
    return folder.write(f"{stem}.baseline.json", json.dumps(asdict(baseline)).encode())


def read_baseline(name: str, read: Callable[[str], str]) -> Baseline:
    try:
        return adapter_for(Baseline).validate_python(json.loads(read(name)))
    except (ValueError, RecursionError):
        raise UsageError(f"{name} is missing or damaged; run the cell again") from None
