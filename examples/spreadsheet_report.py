"""Upload a spreadsheet, install a reader for it in the sandbox, and get back a chart and a CSV.

    kernelboxd serve --allow-host pypi
    python examples/spreadsheet_report.py sales.xlsx --out report

The report totals the sheet's numeric columns for each value of its first column.
"""

import argparse
import sys
import uuid
from pathlib import Path

from kernelboxd import Client, KernelBoxError

CELLS = [
    "%pip install --quiet openpyxl",
    """
import pandas as pd

sheet = pd.read_excel("input.xlsx")
totals = sheet.groupby(sheet.columns[0]).sum(numeric_only=True)
totals.to_csv("totals.csv")
print(totals)
""",
    """totals.plot.barh().figure.savefig("chart.png", bbox_inches="tight")""",
]


def report(workbook: Path, out: Path) -> None:
    client, session = Client(), uuid.uuid4()
    try:
        with workbook.open("rb") as file:
            client.upload(session, "input.xlsx", file)

        for code in CELLS:
            reply = client.execute(session, code, timeout=300)
            print(reply.text, end="\n\n")
            if reply.status != "ok":
                sys.exit(f"The report stopped: a cell ended with the status {reply.status!r}.")

        out.mkdir(parents=True, exist_ok=True)
        for name in ("totals.csv", "chart.png"):
            (out / name).write_bytes(client.download(session, name))
            print("Saved", out / name)
    finally:
        client.delete_session(session)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Chart and total a spreadsheet in a sandbox.")
    parser.add_argument("workbook", type=Path, help="an .xlsx file with a header row")
    parser.add_argument("--out", type=Path, default=Path("report"), help="where to save the files")
    args = parser.parse_args()
    try:
        report(args.workbook, args.out)
    except (KernelBoxError, OSError) as error:
        sys.exit(str(error))
