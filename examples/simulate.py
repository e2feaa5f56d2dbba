"""Write requests.csv: simulated timings of a web service under two releases."""

from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)
row_count = 600
endpoint = rng.choice(["cart", "home", "search"], row_count)
user = rng.integers(0, 120, row_count)
is_new = user % 2 == 1
load = rng.normal(0, 0.3, 120)[user] + rng.normal(0, 0.2, row_count)  # correlated within each user
database = rng.lognormal(3 + 0.5 * (endpoint == "search") - 0.3 * is_new + load, 0.3)
render = rng.lognormal(2.5 + load, 0.2)

rows = zip(endpoint, np.where(is_new, "new", "old"), user, database, render, strict=True)
lines = ["{},{},u{:03},{:.1f},{:.1f}\n".format(*row) for row in rows]
header = "endpoint,release,user,database_ms,render_ms\n"
Path(__file__).with_name("requests.csv").write_text(header + "".join(lines))
