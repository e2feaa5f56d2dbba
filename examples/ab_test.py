"""An A/B test on simulated visits: the lift in conversion, and in revenue per visit."""

import numpy as np

import fastroot as fr

rng = np.random.default_rng(0)


def simulate_revenue(visit_count, conversion_rate):
    return (rng.random(visit_count) < conversion_rate) * rng.gamma(4, 12, visit_count)


control_revenue = simulate_revenue(40_000, 0.030)
treatment_revenue = simulate_revenue(40_000, 0.035)
metrics = {
    "conversion": (treatment_revenue > 0, control_revenue > 0),
    "revenue": (treatment_revenue, control_revenue),
}
for name, (treatment, control) in metrics.items():
    lift = fr.compare(treatment, control, contrast="lift", rng=0)
    interval = f"[{lift.low:+.1%}, {lift.high:+.1%}]"
    print(f"{name}: {lift.estimate:+.1%} {interval}, p = {lift.pvalue():.4f}")
