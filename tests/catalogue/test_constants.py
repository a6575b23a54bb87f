"""Standard models give back the constants of their field.

The data come from the formulas as the sources write them: drc, mkin, nlsMicrobio, rTPC, pyGAPS, nlraa, lmfit, Prism's
guide and nlmixr2's model library. They do not come from the catalogue's own texts.
"""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy import exp, log, log10, sqrt
from scipy import constants as physical
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from skodesr import GraphEqRegressor, MIORegressor

HOURS = np.geomspace(0.02, 48, 24)
DAYS = np.array([0, 1, 2, 3, 5, 7, 10, 14, 21, 28, 42, 63, 91, 119.0])
STEPS = np.arange(25.0)
DOSES = np.append(0, np.geomspace(0.1, 300, 15))
RELATIVE_PRESSURES = np.geomspace(1e-4, 0.35, 16)
CELSIUS = np.arange(2, 50, 1.5)
KELVIN = np.linspace(275, 370, 12)
WAVENUMBERS = np.linspace(1560, 1660, 81)


def exponentials(x, A, alpha, B, beta, C=0, gamma=0, plateau=0):
    return plateau + exp(-np.outer(x, [alpha, beta, gamma])) @ [A, B, C]


def baranyi(t, logN0, logNmax, mumax, lag):
    above = exp(mumax * lag) + exp(mumax * t) - 1
    below = exp(mumax * t) - 1 + exp(mumax * lag) * 10 ** (logNmax - logN0)
    return logNmax + log10(above / below)


def geeraerd(t, logN0, logNres, kmax, Sl):
    shoulder = exp(kmax * Sl) / (1 + (exp(kmax * Sl) - 1) * exp(-kmax * t))
    return log10((10**logN0 - 10**logNres) * exp(-kmax * t) * shoulder + 10**logNres)


def modified_gompertz(t, logN0, logNmax, mumax, lag):
    in_natural_logarithms = zwietering(t, log(10) * (logNmax - logN0), mumax, lag)
    return logN0 + in_natural_logarithms / log(10)


def zwietering(t, A, mumax, lag):
    return A * exp(-exp(mumax * np.e / A * (lag - t) + 1))


def buchanan(t, logN0, logNmax, mumax, lag):
    return np.interp(t, [lag, lag + (logNmax - logN0) * log(10) / mumax], [logN0, logNmax])


def between(x, low, high, values):
    return np.where((x > low) & (x < high), values, 0.0)


def cardinal_temperatures(T, muopt, Tmin, Topt, Tmax):
    below = (Topt - Tmin) * ((Topt - Tmin) * (T - Topt) - (Topt - Tmax) * (Topt + Tmin - 2 * T))
    return between(T, Tmin, Tmax, muopt * (T - Tmax) * (T - Tmin) ** 2 / below)


def cardinal_ph(pH, muopt, pHmin, pHopt, pHmax):
    product = (pH - pHmin) * (pH - pHmax)
    return between(pH, pHmin, pHmax, muopt * product / (product - (pH - pHopt) ** 2))


def briere(T, a, Tmin, Tmax, m=2):
    return between(T, Tmin, Tmax, a * T * (T - Tmin) * np.abs(Tmax - T) ** (1 / m))


def boltzmann_factor(T, energy, reference):
    """For temperatures in degrees Celsius, and an energy in eV."""
    k = physical.k / physical.e
    return exp(energy / k * (1 / (reference + 273.15) - 1 / (T + 273.15)))


def sharpe_schoolfield(T, r25, E, Eh, Th, El=None, Tl=None):
    inactive = boltzmann_factor(T, Eh, Th)
    if El is not None:
        inactive += boltzmann_factor(T, -El, Tl)
    return r25 * boltzmann_factor(T, E, 25) / (1 + inactive)


def pawar(T, r25, E, Eh, Topt):
    return r25 * boltzmann_factor(T, E, 25) / (1 + E / (Eh - E) * boltzmann_factor(T, Eh, Topt))


def deutsch(T, rmax, Topt, CTmax, width):
    rising = exp(-(((T - Topt) / (2 * width)) ** 2))
    falling = 1 - ((T - Topt) / (Topt - CTmax)) ** 2
    return rmax * np.where(Topt > T, rising, falling)


def split_lorentzian(x, baseline, height, centre, left, right):
    width = np.where(x < centre, left, right)
    return baseline + height * width**2 / (width**2 + (x - centre) ** 2)


def pseudo_voigt(x, baseline, area, centre, width, fraction):
    gaussian = stats.norm.pdf(x, centre, width / sqrt(2 * log(2)))
    return baseline + area * ((1 - fraction) * gaussian + fraction * stats.cauchy.pdf(x, centre, width))


def lower_root(a, b, c):
    return (-b - sqrt(b**2 - 4 * a * c)) / (2 * a)


# By name: the column, the source's formula, and its constants.
CURVES = {
    "biexponential": (HOURS, exponentials, "A=8 alpha=1.5 B=2 beta=0.1"),
    "biexponential_plateau": (HOURS, exponentials, "A=8 alpha=3 B=4 beta=0.2 plateau=1"),
    "biexponential_rise": (
        HOURS,
        lambda t, **c: c["A"] + c["B"] - exponentials(t, **c),
        "A=3 alpha=2 B=6 beta=0.1",
    ),
    "triexponential": (HOURS, exponentials, "A=20 alpha=8 B=5 beta=0.8 C=3 gamma=0.05"),
    "dfop": (
        DAYS,
        lambda t, M0, g, k1, k2: exponentials(t, g * M0, k1, (1 - g) * M0, k2),
        "M0=100 g=0.3 k1=0.4 k2=0.02",
    ),
    "sfo": (DAYS, lambda t, M0, k: M0 * stats.expon.sf(t, scale=1 / k), "M0=100 k=0.04"),
    "fomc": (
        DAYS,
        lambda t, M0, alpha, beta: M0 * stats.lomax.sf(t, alpha, scale=beta),
        "M0=100 alpha=1.1 beta=6",
    ),
    "iore": (
        DAYS,
        lambda t, M0, k, N: (M0 ** (1 - N) - (1 - N) * k * t) ** (1 / (1 - N)),
        "M0=100 k=0.004 N=1.8",
    ),
    "focus_logistic": (
        DAYS,
        lambda t, M0, kmax, k0, r: M0 * (kmax / (kmax - k0 + k0 * exp(r * t))) ** (kmax / r),
        "M0=100 kmax=0.05 k0=0.004 r=0.2",
    ),
    "focus_hockey_stick": (
        DAYS,
        lambda t, M0, k1, k2, tb: M0 * np.where(t <= tb, exp(-k1 * t), exp(-k1 * tb) * exp(-k2 * (t - tb))),
        "M0=100 k1=0.1 k2=0.01 tb=12",
    ),
    "complementary_log_log": (
        STEPS,
        lambda x, slope, x63: stats.gumbel_l.cdf(x, x63, 1 / slope),
        "slope=0.3 x63=14",
    ),
    "logit_with_background": (
        STEPS,
        lambda x, background, slope, x50: 1 - (1 - background) * stats.logistic.sf(x, x50, 1 / slope),
        "background=0.15 slope=0.5 x50=12",
    ),
    "log_logit_with_background": (
        DOSES,
        lambda x, background, n, ED50: 1 - (1 - background) * stats.fisk.sf(x, n, scale=ED50),
        "background=0.15 n=1.7 ED50=6",
    ),
    "one_hit": (DOSES, lambda x, k: stats.poisson.sf(0, k * x), "k=0.05"),
    "boltzmann": (
        np.arange(-100, 0, 5.0),
        lambda V, bottom, top, x50, width: bottom + (top - bottom) / (1 + exp((x50 - V) / width)),
        "bottom=0.1 top=1.3 x50=-55 width=-7",
    ),
    "preece_baines": (
        np.arange(2, 20, 0.5),
        lambda t, h1, htheta, s0, s1, theta: (
            h1 - 2 * (h1 - htheta) / (exp(s0 * (t - theta)) + exp(s1 * (t - theta)))
        ),
        "h1=175 htheta=162 s0=0.11 s1=1.2 theta=14.5",
    ),
    "schumacher": (5 + 3 * STEPS, lambda t, A, k: exp(log(A) - k / t), "A=35 k=18"),
    "beta_growth": (
        4 * STEPS,
        lambda t, wmax, te, tm: wmax * (2 * te - tm - t) / (te - tm) * (t / te) ** (te / (te - tm)),
        "wmax=25 te=90 tm=55",
    ),
    "expolinear": (
        4 * STEPS,
        lambda t, cm, rm, tb: cm / rm * np.logaddexp(0, rm * (t - tb)),
        "cm=20 rm=0.14 tb=30",
    ),
    "zwietering_gompertz": (STEPS, zwietering, "A=9 mumax=0.8 lag=4"),
    "zwietering_logistic": (
        STEPS,
        lambda t, A, mumax, lag: A * stats.logistic.cdf(t, lag + A / (2 * mumax), A / (4 * mumax)),
        "A=9 mumax=0.8 lag=4",
    ),
    "modified_gompertz": (STEPS, modified_gompertz, "logN0=3 logNmax=9 mumax=1.2 lag=4"),
    "baranyi_curve": (STEPS, baranyi, "logN0=3 logNmax=9 mumax=0.9 lag=4"),
    "baranyi_without_lag": (STEPS, lambda t, **c: baranyi(t, lag=0, **c), "logN0=3 logNmax=9 mumax=0.9"),
    "baranyi_without_plateau": (
        STEPS[:14],
        lambda t, **c: baranyi(t, logNmax=99, **c),
        "logN0=3 mumax=0.9 lag=4",
    ),
    "buchanan": (STEPS, buchanan, "logN0=3 logNmax=9 mumax=0.9 lag=4.5"),
    "mafart": (
        STEPS,
        lambda t, logN0, delta, p: log10(10**logN0 * 10 ** -((t / delta) ** p)),
        "logN0=7.5 delta=9 p=1.8",
    ),
    "albert": (
        STEPS,
        lambda t, logN0, logNres, delta, p: log10(
            (10**logN0 - 10**logNres) * 10 ** -((t / delta) ** p) + 10**logNres
        ),
        "logN0=7 logNres=1.5 delta=5 p=1.5",
    ),
    "geeraerd_curve": (STEPS, geeraerd, "logN0=7 logNres=1.5 kmax=1.2 Sl=5"),
    "geeraerd_without_shoulder": (
        STEPS,
        lambda t, **c: geeraerd(t, Sl=0, **c),
        "logN0=7 logNres=1.5 kmax=1.2",
    ),
    "geeraerd_without_tail": (
        STEPS[:16],
        lambda t, **c: geeraerd(t, logNres=-99.0, **c),
        "logN0=7 kmax=1.2 Sl=5",
    ),
    "trilinear_survival": (
        STEPS,
        lambda t, logN0, logNres, kmax, Sl: -buchanan(t, -logN0, -logNres, kmax, Sl),
        "logN0=7 logNres=1.5 kmax=1.2 Sl=4.5",
    ),
    "d_value": (STEPS, lambda t, logN0, D: log10(10**logN0 * 0.1 ** (t / D)), "logN0=7 D=4"),
    "variable_slope": (
        np.arange(-9, -3.9, 0.25),
        lambda x, bottom, top, logEC50, slope: bottom + (top - bottom) / (1 + (10**logEC50 / 10**x) ** slope),
        "bottom=8 top=100 logEC50=-6.3 slope=-1.2",
    ),
    "four_parameter_log_normal": (
        DOSES,
        lambda x, y0, yinf, EC50, b: y0 + (yinf - y0) * stats.lognorm.cdf(x, 1 / b, scale=EC50),
        "y0=8 yinf=1 EC50=4 b=1.3",
    ),
    "inverse_weibull": (
        DOSES,
        lambda x, y0, yinf, scale, shape: y0 + (yinf - y0) * stats.invweibull.cdf(x, shape, scale=scale),
        "y0=8 yinf=1 scale=4 shape=1.5",
    ),
    "inverse_five_parameter_logistic": (
        DOSES,
        lambda x, y0, yinf, c, n, s: y0 + (yinf - y0) * stats.burr.cdf(x, n, s, scale=c),
        "y0=1 yinf=8 c=6 n=2 s=0.5",
    ),
    "brain_cousens_with_baseline": (
        DOSES,
        lambda x, bottom, top, f, e, n: bottom + (top - bottom + f * x) * stats.fisk.sf(x, n, scale=e),
        "bottom=1 top=8 f=1.5 e=6 n=2.2",
    ),
    "cedergreen": (
        DOSES,
        lambda x, bottom, top, f, alpha, e, n: (
            bottom + (top - bottom + f * stats.invweibull.cdf(x, alpha)) * stats.fisk.sf(x, n, scale=e)
        ),
        "bottom=1 top=8 f=5 alpha=1 e=20 n=2.2",
    ),
    "sigmoid_emax": (
        DOSES,
        lambda x, E0, Emax, EC50, n: E0 + Emax * stats.fisk.cdf(x, n, scale=EC50),
        "E0=120 Emax=-40 EC50=6 n=1.7",
    ),
    "probit": (STEPS, lambda x, slope, x50: stats.norm.cdf(slope * (x - x50)), "slope=0.3 x50=13"),
    "log_probit": (DOSES, lambda x, b, ED50: stats.lognorm.cdf(x, 1 / b, scale=ED50), "b=0.9 ED50=5"),
    "two_sites": (
        DOSES,
        lambda x, Bmax1, Kd1, Bmax2, Kd2: x * (Bmax1 / (x + Kd1) + Bmax2 / (x + Kd2)),
        "Bmax1=40 Kd1=0.5 Bmax2=100 Kd2=30",
    ),
    "morrison": (
        DOSES,
        lambda x, v0, Et, Kiapp: v0 * (1 - lower_root(1, -(Et + x + Kiapp), Et * x) / Et),
        "v0=50 Et=10 Kiapp=2",
    ),
    "nonrectangular_hyperbola": (
        80 * STEPS,
        lambda x, Amax, phi, theta, Rd: lower_root(theta, -(phi * x + Amax), phi * x * Amax) - Rd,
        "Amax=35 phi=0.05 theta=0.8 Rd=2",
    ),
    "dual_site_langmuir": (
        DOSES,
        lambda p, qmax1, K1, qmax2, K2: qmax1 * p / (1 / K1 + p) + qmax2 * p / (1 / K2 + p),
        "qmax1=2 K1=3 qmax2=5 K2=0.04",
    ),
    "triple_site_langmuir": (
        np.geomspace(0.003, 1000, 24),
        lambda p, **c: sum(c[f"qmax{k}"] * p / (1 / c[f"K{k}"] + p) for k in (1, 2, 3)),
        "qmax1=2 K1=30 qmax2=3 K2=0.7 qmax3=5 K3=0.02",
    ),
    "dubinin_radushkevich": (
        RELATIVE_PRESSURES,
        lambda p, qmax, E: qmax * stats.weibull_min.sf(log(1 / p), 2, scale=E),
        "qmax=12 E=7",
    ),
    "gab": (
        np.linspace(0.05, 0.9, 14),
        lambda p, qm, C, K: qm * (1 / (1 - K * p) - 1 / (1 + (C - 1) * K * p)),
        "qm=6 C=15 K=0.85",
    ),
    "jensen_seaton": (
        DOSES,
        lambda p, K, a, b, c: K * p * (1 + (K * p / (a * (1 + b * p))) ** c) ** (-1 / c),
        "K=2 a=6 b=0.002 c=1.4",
    ),
    "dubinin_astakhov": (
        RELATIVE_PRESSURES,
        lambda p, qmax, E, m: qmax * stats.weibull_min.sf(log(1 / p), m, scale=E),
        "qmax=12 E=7 m=2.2",
    ),
    "bet": (
        RELATIVE_PRESSURES,
        lambda p, qm, C: p / (1 - p) / (1 / (qm * C) + (C - 1) / (qm * C) * p),
        "qm=45 C=110",
    ),
    "pseudo_second_order_curve": (DAYS, lambda t, k, qe: t / (1 / (k * qe**2) + t / qe), "k=0.002 qe=60"),
    "van_genuchten": (
        50 * DOSES,
        lambda h, thetar, thetas, alpha, n: (
            thetar + (thetas - thetar) * (1 + (alpha * h) ** n) ** (1 / n - 1)
        ),
        "thetar=0.08 thetas=0.43 alpha=0.036 n=1.56",
    ),
    "arrhenius_energy": (KELVIN, lambda T, A, Ea: A * exp(-Ea / (physical.R * T)), "A=1e8 Ea=50000"),
    "antoine": (KELVIN, lambda T, A, B, C: exp(log(10) * (A - B / (T + C))), "A=4.6543 B=1435.264 C=-64.848"),
    "vogel": (KELVIN, lambda T, A, B, T0: exp(log(A) + B / (T - T0)), "A=0.0294 B=508 T0=149"),
    "ratkowsky": (
        CELSIUS,
        lambda T, b, Tmin: between(T, Tmin, np.inf, (b * (T - Tmin)) ** 2),
        "b=0.03 Tmin=9",
    ),
    "ratkowsky_full": (
        CELSIUS,
        lambda T, b, c, Tmin, Tmax: between(T, Tmin, Tmax, (b * (T - Tmin) * (1 - exp(c * (T - Tmax)))) ** 2),
        "b=0.03 c=0.3 Tmin=6 Tmax=46",
    ),
    "briere": (CELSIUS, briere, "a=3e-5 Tmin=10 Tmax=36"),
    "briere_2": (CELSIUS, briere, "a=3e-5 Tmin=10 Tmax=36 m=3"),
    "lactin": (
        CELSIUS[CELSIUS < 36],
        lambda T, rho, Tmax, delta, offset: exp(rho * T) - exp(rho * Tmax - (Tmax - T) / delta) + offset,
        "rho=0.005 Tmax=40 delta=2.5 offset=-1.04",
    ),
    "sharpe_schoolfield": (CELSIUS, sharpe_schoolfield, "r25=0.8 E=0.65 Eh=4 Th=37"),
    "sharpe_schoolfield_full": (CELSIUS, sharpe_schoolfield, "r25=0.8 E=0.5 El=3 Tl=12 Eh=4 Th=37"),
    "pawar": (CELSIUS, pawar, "r25=0.8 E=0.65 Eh=4 Topt=34"),
    "thomas": (
        CELSIUS[CELSIUS < 36],
        lambda T, a, b, centre, width: a * exp(b * T) * (1 - ((T - centre) / (width / 2)) ** 2),
        "a=0.3 b=0.06 centre=17 width=38",
    ),
    "deutsch": (CELSIUS[CELSIUS < 41], deutsch, "rmax=1.4 Topt=31 CTmax=41 width=5"),
    "cardinal_water_activity": (
        np.linspace(0.9, 1, 21),
        lambda aw, muopt, awmin: (aw >= awmin) * muopt * (aw - awmin) ** 2 / (1 - awmin) ** 2,
        "muopt=0.9 awmin=0.933",
    ),
    "cardinal_temperatures": (CELSIUS, cardinal_temperatures, "muopt=1.2 Tmin=8 Topt=37 Tmax=44.5"),
    "cardinal_ph": (np.arange(3.5, 10, 0.25), cardinal_ph, "muopt=0.9 pHmin=4.1 pHopt=7 pHmax=9.1"),
    "pseudo_voigt": (WAVENUMBERS, pseudo_voigt, "baseline=40 area=9000 centre=1602 width=6 fraction=0.4"),
    "pearson_vii": (
        WAVENUMBERS,
        lambda x, baseline, height, centre, width, m: (
            baseline + height * (1 + ((x - centre) / width) ** 2) ** -m
        ),
        "baseline=40 height=500 centre=1602 width=9 m=1.8",
    ),
    "split_lorentzian": (WAVENUMBERS, split_lorentzian, "baseline=40 height=500 centre=1602 left=4 right=9"),
    "fano": (
        WAVENUMBERS,
        lambda x, A, q, centre, width: (
            A * (q + 2 * (x - centre) / width) ** 2 / (1 + (2 * (x - centre) / width) ** 2)
        ),
        "A=20 q=-2.5 centre=1602 width=9",
    ),
    "resonance": (
        5 + 4 * STEPS,
        lambda f, A, f0, zeta: A * f0**2 / np.abs(f0**2 - f**2 + 2j * zeta * f0 * f),
        "A=2 f0=48 zeta=0.15",
    ),
    "exponentially_modified_gaussian": (
        np.linspace(4, 7, 61),
        lambda t, area, centre, width, tau: area * stats.exponnorm.pdf(t, tau / width, centre, width),
        "area=300 centre=5 width=0.12 tau=0.25",
    ),
    "skewed_gaussian": (
        WAVENUMBERS,
        lambda x, area, centre, width, skew: area * stats.skewnorm.pdf(x, skew, centre, width),
        "area=500 centre=1595 width=15 skew=3",
    ),
    "two_gaussians": (
        WAVENUMBERS,
        lambda x, h1, m1, w1, h2, m2, w2: (
            h1 * exp(-0.5 * ((x - m1) / w1) ** 2) + h2 * exp(-0.5 * ((x - m2) / w2) ** 2)
        ),
        "h1=3.2 m1=1590 w1=6 h2=5.3 m2=1620 w2=9",
    ),
}


def read(text):
    return {name: float(value) for name, value in (pair.split("=") for pair in text.split())}


def fitted_constants(model):
    return model.constants_.set_index("name")["value"].to_dict()


def measured(values, seed):
    return values * np.random.default_rng(seed).normal(1, 1e-4, np.shape(values))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", CURVES)
def test_a_curve_gives_back_its_constants(name, seed):
    x, formula, text = CURVES[name]
    y = measured(formula(x, **read(text)), seed)
    model = GraphEqRegressor(known=name, random_state=seed).fit(pd.DataFrame({"x": x}), y)
    assert fitted_constants(model) == pytest.approx(read(text), rel=0.02)


def test_the_rate_on_a_surface_is_proportional_to_both_coverages():
    a, b = np.meshgrid([0.1, 0.3, 1, 3], [0.2, 1, 5])
    free = 1 / (1 + 2 * a + 0.5 * b)
    rate = 7 * (2 * a * free) * (0.5 * b * free)
    X = pd.DataFrame({"a": a.ravel(), "b": b.ravel()})
    model = GraphEqRegressor(known="langmuir_hinshelwood", random_state=0).fit(X, measured(rate.ravel(), 0))
    assert fitted_constants(model) == pytest.approx({"k": 7, "Kx": 2, "Kz": 0.5}, rel=0.01)


def linear_run(rates, start, t):
    return np.array([expm(np.array(rates) * time) @ start for time in t])


def solved(rates, start, t):
    return solve_ivp(lambda _, state: rates(*state), (0, t[-1]), start, t_eval=t, rtol=1e-10, atol=1e-12).y.T


def plasma(CL, V1, Q2=0, V2=1, Q3=0, V3=1, ka=None):
    """After a dose of 300, from the amounts in the gut, the plasma and two tissues."""
    t = np.append(0, HOURS)
    rates = [
        [-(ka or 0), 0, 0, 0],
        [ka or 0, -(CL + Q2 + Q3) / V1, Q2 / V2, Q3 / V3],
        [0, Q2 / V1, -Q2 / V2, 0],
        [0, Q3 / V1, 0, -Q3 / V3],
    ]
    amounts = linear_run(rates, [300, 0, 0, 0] if ka else [0, 300, 0, 0], t)
    concentration = np.where(t > 0, amounts[:, 1] / V1, np.nan)
    return [pd.DataFrame({"time": t, "dose": np.where(t == 0, 300, np.nan), "conc": concentration})]


def runs_of(t, **columns):
    return [pd.DataFrame({"time": t, **columns})]


def at_temperatures(t, temperatures, name, course):
    return [pd.DataFrame({"time": t, "T": T, name: course(t, T)}) for T in temperatures]


def allee_runs():
    t = np.linspace(0, 12, 25)
    paths = [
        solved(lambda N: [0.3 * N * (1 - N / 100) * (N / 20 - 1)], [start], t) for start in (15, 25, 130)
    ]
    return [pd.DataFrame({"time": t, "N": path[:, 0]}) for path in paths]


def predation_runs():
    def rates(prey, predator):
        eaten = 0.02 * prey * predator / (1 + 0.02 * 0.4 * prey)
        return [0.8 * prey * (1 - prey / 200) - eaten, 0.5 * eaten - 0.4 * predator]

    t = np.linspace(0, 40, 61)
    prey, predator = solved(rates, [100, 10], t).T
    return runs_of(t, prey=prey, predator=predator)


def step_response():
    rise = 1 - (6 * exp(-STEPS / 6) - 1.5 * exp(-STEPS / 1.5)) / (6 - 1.5)
    return [pd.DataFrame({"time": STEPS, "power": u, "x": 20 + 3 * u * rise}) for u in (2.0, 5.0)]


def degradation_runs():
    parent, metabolite = linear_run([[-0.1, 0], [0.6 * 0.1, -0.02]], [100, 0], DAYS).T
    return runs_of(DAYS, parent=parent, metabolite=metabolite)


def metabolite_runs():
    (run,) = plasma(3, 30, ka=1.2)
    rates = [[-1.2, 0, 0], [1.2 / 30, -0.1, 0], [0, 0.06, -0.3]]
    metabolite = linear_run(rates, [300, 0, 0], run["time"])[:, 2]
    return [run.assign(metabolite=np.where(run["time"] > 0, metabolite, np.nan))]


def responses(rate):
    """At three steady concentrations. The rate takes the share of the full effect, which is a half at 3."""
    return [
        pd.DataFrame(
            {
                "time": STEPS,
                "conc": conc,
                "R": solved(partial(rate, share=conc / (3 + conc)), [100], STEPS)[:, 0],
            }
        )
        for conc in (1.0, 4.0, 20.0)
    ]


EXPOSED = {"inputs": ["conc"]}
DOSED = {"inputs": {"dose": "dose"}, "starts": {"conc": 0}}
GROWTH = baranyi(STEPS, 3, 9, 0.8, 4)
# By name: the runs, the settings, and the constants.
SYSTEMS = {
    "sforb": (
        runs_of(DAYS, parent=linear_run([[-0.25, 0.02], [0.05, -0.02]], [100, 0], DAYS).sum(axis=1)),
        {},
        "k10=0.2 k12=0.05 k21=0.02",
    ),
    "parent_and_metabolite": (degradation_runs(), {}, "kp=0.1 f=0.6 km=0.02"),
    "first_order_q10": (
        at_temperatures(
            DAYS, [10.0, 20.0, 30.0], "c", lambda t, T: 100 * exp(-0.02 * 2.58 ** ((T - 20) / 10) * t)
        ),
        {"inputs": ["T"]},
        f"k0={0.02 / 2.58**2} Q10=2.58",
    ),
    "allee": (allee_runs(), {}, "r=0.3 K=100 A=20"),
    "baranyi_log": (runs_of(STEPS, log10N=GROWTH), {}, f"mumax=0.8 logNmax=9 alpha0={exp(-0.8 * 4)}"),
    "baranyi_ln": (
        runs_of(STEPS, lnN=log(10) * GROWTH),
        {},
        f"mumax=0.8 lnNmax={log(1e9)} alpha0={exp(-0.8 * 4)}",
    ),
    "logistic_log": (runs_of(STEPS, log10N=baranyi(STEPS, 3, 9, 0.8, 0)), {}, "mumax=0.8 logNmax=9"),
    "geeraerd": (
        runs_of(STEPS, log10N=geeraerd(STEPS, 7, 1.5, 1.2, 3)),
        {},
        f"kmax=1.2 logNres=1.5 alpha0={exp(-1.2 * 3)}",
    ),
    "bigelow": (
        at_temperatures(
            STEPS[:10], [56.0, 58.0, 60.0], "log10N", lambda t, T: 8 - t / (2 * 10 ** ((60 - T) / 6))
        ),
        {"inputs": ["T"]},
        f"z=6 T1={60 + 6 * log10(2)}",
    ),
    "rosenzweig_macarthur": (predation_runs(), {}, "r=0.8 K=200 a=0.02 h=0.4 e=0.5 d=0.4"),
    "one_compartment_oral": (plasma(3, 30, ka=1.2), DOSED, "ka=1.2 V=30 ke=0.1"),
    "three_compartments": (plasma(3, 10, 30, 15, 4, 40), DOSED, "V=10 k10=0.3 k12=3 k21=2 k13=0.4 k31=0.1"),
    "one_compartment_clearance": (plasma(3, 30), DOSED, "CL=3 V=30"),
    "one_compartment_oral_clearance": (plasma(3, 30, ka=1.2), DOSED, "CL=3 V=30 ka=1.2"),
    "two_compartments_clearance": (plasma(3, 10, 8, 25), DOSED, "CL=3 V1=10 Q=8 V2=25"),
    "two_compartments_oral_clearance": (plasma(3, 10, 30, 15, ka=0.8), DOSED, "CL=3 V1=10 Q=30 V2=15 ka=0.8"),
    "two_compartments_oral": (plasma(3, 10, 30, 15, ka=0.8), DOSED, "V=10 k10=0.3 k12=3 k21=2 ka=0.8"),
    "three_compartments_clearance": (
        plasma(3, 10, 30, 15, 4, 40),
        DOSED,
        "CL=3 V1=10 Q2=30 V2=15 Q3=4 V3=40",
    ),
    "oral_drug_and_metabolite": (
        metabolite_runs(),
        DOSED | {"starts": {"conc": 0, "metabolite": 0}},
        "ka=1.2 V=30 ke=0.1 kf=0.06 km=0.3",
    ),
    "inhibited_production": (
        responses(lambda R, share: 20 * (1 - 0.8 * share) - 0.2 * R),
        EXPOSED,
        "kin=20 kout=0.2 Imax=0.8 IC50=3",
    ),
    "inhibited_loss": (
        responses(lambda R, share: 20 - 0.2 * (1 - 0.8 * share) * R),
        EXPOSED,
        "kin=20 kout=0.2 Imax=0.8 IC50=3",
    ),
    "stimulated_production": (
        responses(lambda R, share: 20 * (1 + 4 * share) - 0.2 * R),
        EXPOSED,
        "kin=20 kout=0.2 Smax=4 SC50=3",
    ),
    "stimulated_loss": (
        responses(lambda R, share: 20 - 0.2 * (1 + 4 * share) * R),
        EXPOSED,
        "kin=20 kout=0.2 Smax=4 SC50=3",
    ),
    "two_lags": (step_response(), {"inputs": ["power"]}, "baseline=20 gain=3 tau1=6 tau2=1.5"),
    "two_stage_response": (
        [run.assign(x=run["x"] - 20) for run in step_response()],
        {"inputs": ["power"], "starts": {"x": 0}},
        "gain=3 tau1=6 tau2=1.5",
    ),
}


def fitted_system(name, seed):
    runs, settings, _ = SYSTEMS[name]
    states = [column for column in runs[0] if column not in ("time", *settings.get("inputs", ()))]
    runs = [
        run.assign(**{s: measured(run[s], [seed, k, i]) for i, s in enumerate(states)})
        for k, run in enumerate(runs)
    ]
    return MIORegressor(known=name, time="time", n_jobs=1, random_state=seed, **settings).fit(runs)


@pytest.mark.parametrize("name", SYSTEMS)
def test_a_system_gives_back_its_constants(name):
    assert fitted_constants(fitted_system(name, 0)) == pytest.approx(read(SYSTEMS[name][2]), rel=0.02)
