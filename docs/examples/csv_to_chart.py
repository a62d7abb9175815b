# /// script
# dependencies = ["pandas", "matplotlib"]
# ///
"""Turns the workspace's sales.csv, with the columns date, region and amount, into a chart for the user.

Run it with `ethos script -p analyst csv_to_chart.py`.
"""

import ethos
import matplotlib.pyplot as plt
import pandas as pd

sales = pd.read_csv("sales.csv", dtype={"amount": float})
complete = sales.dropna(subset=["date", "region", "amount"])
months = pd.to_datetime(complete["date"]).dt.to_period("M")
totals = complete.groupby([months, "region"])["amount"].sum().unstack(fill_value=0)

totals.plot.bar(title="Sales by month and region", xlabel="Month", ylabel="Amount", figsize=(10, 5))
plt.savefig("sales.png", dpi=150, bbox_inches="tight")
print(f"Charted {len(complete):,} rows in sales.png, and left out {len(sales) - len(complete):,} incomplete ones.")

sent = ethos.call("send_file", path="sales.png")
if not sent["ok"]:
    raise SystemExit(sent["error"])
