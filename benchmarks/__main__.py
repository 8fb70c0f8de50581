import argparse
import importlib

TABLES = {
    "speed": "our speed beside the peers'",
    "scaling": "time and memory of each feature at 1, 1,000 and 100,000 series",
    "arena": "AutoConformal beside Chronos-2 on real panels (needs --arena)",
    "ablations": "the same with each part of AutoConformal left out (needs --arena)",
    "decisions": "sample paths, counts and reorder points on those panels (needs --arena)",
    "hierarchy": "the tourism hierarchy beside hierarchicalforecast, and timings (needs --arena)",
    "panels": "interval quality on M3 and Tourism",
    "hourly": "M4 Hourly: the interval task and the stream (needs --data)",
    "synthetic": "zero-heavy demand, single series, promotions and a change of regime",
    "tabular": "the tabular regressors beside MAPIE and crepes (needs --data)",
    "retail": "mlforecast and neuralforecast on a retail panel",
    "chronos": "a backtest of Chronos beside the bare pipeline (downloads two models)",
    "million": "one million series from Parquet on Dask",
}
FOLDERS = {"hourly": "data", "tabular": "data"}
FOLDERS |= dict.fromkeys(["arena", "ablations", "decisions", "hierarchy"], "arena")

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
    parser.add_argument("--arena", help="a folder of panels and forecasts: see benchmarks/arena.py")
    arguments = parser.parse_args()
    chosen = list(TABLES) if "all" in arguments.tables else arguments.tables
    folders = {name: getattr(arguments, option) for name, option in FOLDERS.items()}
    if lacking := [name for name in chosen if name in folders and not folders[name]]:
        parser.error(f"{lacking[0]} needs --{FOLDERS[lacking[0]]}")
    for name in chosen:
        given = [folders[name]] if name in folders else []
        importlib.import_module(f"benchmarks.{name}").main(*given)
