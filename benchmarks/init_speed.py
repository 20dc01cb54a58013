"""The wall time of `basketry init`, as a whole process, on one CSV file.

python benchmarks/init_speed.py [--lines 1000000]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import duckdb
from processes import measure_process

EXPORT_QUERY = """
    select
        100000 + i // 5 as "Order Number",
        if(hash(i // 5) % 20 = 0, 'Cancelled', 'Completed') as "Status",
        timestamp '2024-01-01' + to_seconds(i // 5 * 97) as "Order Date",
        timestamp '2024-01-03' + to_seconds(i // 5 * 97) as "Ship Date",
        'C' || hash(i // 5, 1) % 30000 as "Customer ID",
        hash(i // 5, 2) % 40 as "Store",
        i % 5 + 1 as "Line",
        'P' || hash(i) % 20000 as "SKU",
        'Product number ' || hash(i) % 20000 as "Description",
        'Group ' || hash(i) % 200 as "Category",
        1 + hash(i, 3) % 3 as "Qty",
        (99 + hash(i) % 20000) / 100 as "Unit Price"
    from range($line_count) lines(i)
"""


def main() -> None:
    """Writes an export with the number of lines in the arguments, and measures three runs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", dest="line_count", type=int, default=1_000_000)
    line_count = parser.parse_args().line_count
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        lines = duckdb.sql(EXPORT_QUERY, params={"line_count": line_count})
        lines.write_csv(str(directory / "sales.csv"))
        for run_index in range(3):
            arguments = "init", "sales.csv", "--config", f"{run_index}.toml"
            run = measure_process(sys.executable, "-m", "basketry", *arguments, directory=directory)
            print(f"basketry init, {line_count:,} lines {run}", flush=True)


if __name__ == "__main__":
    main()
