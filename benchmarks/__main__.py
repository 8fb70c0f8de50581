import argparse
import importlib

TABLES = {
    "speed": "our speed beside the peers'",
    "scaling": "time and memory of each feature at 1, 1,000 and 100,000 series",
    "panels": "interval quality on M3 and Tourism",
    "hourly": "M4 Hourly: the interval task and the stream (needs --data)",
    "synthetic": "zero-heavy demand, single series, promotions and a change of regime",
    "tabular": "the tabular regressors beside MAPIE and crepes (needs --data)",
    "retail": "mlforecast and neuralforecast on a retail panel",
    "million": "one million series from Parquet on Dask",
}

if __name__ == "__main__":
    listing = "\n".join(f"{name:10} {text}" for name, text in TABLES.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks", epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "tables",
        nargs="+",
        choices=[*TABLES, "all"],
        metavar="TABLE",
        help="names from below, or all",
    )
    parser.add_argument(
        "--data", help="a folder with Hourly-train.csv, Hourly-test.csv and concrete.csv"
    )
    arguments = parser.parse_args()
    chosen = list(TABLES) if "all" in arguments.tables else arguments.tables
    needs_data = {"hourly", "tabular"}
    if needs_data & set(chosen) and not arguments.data:
        parser.error("hourly and tabular need --data")
    for name in chosen:
        importlib.import_module(f"benchmarks.{name}").main(*[arguments.data] * (name in needs_data))
