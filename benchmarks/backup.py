"""The time, memory and size of a backup and its restore, on SQLite and on PostgreSQL over loopback.

python benchmarks/backup.py [--sensors N] [--days N]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import psutil

from rigs.commands import TOOLS
from rigs.postgres import Postgres
from rigs.simulation import NEW_YEAR_S
from rigs.station import store, woodland
from tinamou_tools.station.database.connection import Database


def measure(title, *arguments):
    began_s, most_bytes = time.monotonic(), 0
    process = psutil.Popen([*TOOLS, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            most_bytes = max(most_bytes, process.memory_info().rss)
        time.sleep(0.02)
    assert process.returncode == 0
    print(f"{title}: {time.monotonic() - began_s:.1f} s, {most_bytes / 1e6:.0f} MB of memory", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", type=int, default=10)
    parser.add_argument("--days", type=int, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Postgres(durable=True) as postgres:
        folder, server = Path(name), postgres.empty_database()
        source, first = folder / "station.sqlite", folder / "first.zip"
        with Database(str(source), writable=True) as database:
            for number in range(options.sensors):
                store(database, *woodland(f"s{number}", NEW_YEAR_S, options.days * 288, seed=number))
        print(
            f"{options.sensors * options.days * 288} windows, {source.stat().st_size / 1e6:.0f} MB in SQLite"
        )
        measure("Backup of SQLite", "backup", "--database", source, "--output", first)
        print(f"The backup has {first.stat().st_size / 1e6:.0f} MB")
        measure("Restore to SQLite", "restore", first, "--database", folder / "new.sqlite")
        measure("Restore to PostgreSQL", "restore", first, "--database", server)
        measure("Backup of PostgreSQL", "backup", "--database", server, "--output", folder / "second.zip")


if __name__ == "__main__":
    main()
