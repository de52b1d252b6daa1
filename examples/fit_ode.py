"""Fits the rates of a predator-prey model to noisy counts, and plots the fit.

python examples/fit_ode.py [--plot fit.png]

`solve_ivp` is called as it is, and `least_squares` gets the Jacobian of its result from Pullback.
"""

import argparse

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import pullback

NAMES = ["prey growth", "predation", "predator death", "conversion"]
TRUE_RATES = np.array([1.1, 0.4, 0.9, 0.2])
START = np.array([8.0, 2.0])
TIMES = 0.25 * np.arange(1, 61)


def simulate(rates: np.ndarray) -> np.ndarray:
    def slope(_: float, state: np.ndarray) -> list[float]:
        prey, predators = state
        return [prey * (rates[0] - rates[1] * predators), predators * (rates[3] * prey - rates[2])]

    return solve_ivp(slope, (0, TIMES[-1]), START, t_eval=TIMES, rtol=1e-8, atol=1e-8).y.T


def residuals(rates: np.ndarray, observed: np.ndarray) -> np.ndarray:
    return np.log(simulate(rates) / observed).ravel()


def plot(path: str, times: np.ndarray, observed: np.ndarray, fitted: np.ndarray) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        print("no plot: pip install matplotlib")
        return
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="time", ylabel="population")
    for k, name in enumerate(["prey", "predators"]):
        axes.plot(times, observed[:, k], ".", color=f"C{k}", label=f"{name}, observed")
        axes.plot(times, fitted[:, k], color=f"C{k}", label=f"{name}, fitted")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=150)
    print(f"wrote {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Fits the rates of a predator-prey model.")
    parser.add_argument("--plot", default="fit.png", help="where to save the plot")
    options = parser.parse_args()

    observed = simulate(TRUE_RATES) * np.random.default_rng(0).lognormal(0, 0.08, (len(TIMES), 2))
    fit = least_squares(
        pullback.jit(residuals),
        x0=[1.0, 0.5, 1.0, 0.25],
        jac=pullback.jit(pullback.jacfwd(residuals)),
        bounds=(0, np.inf),
        args=(observed,),
    )
    for name, fitted, true in zip(NAMES, fit.x, TRUE_RATES, strict=True):
        print(f"{name:15} fitted {fitted:.3f}  true {true:.3f}")
    plot(options.plot, TIMES, observed, simulate(fit.x))


if __name__ == "__main__":
    main()
