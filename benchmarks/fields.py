"""Harder models from biology, chemistry and engineering, most with constants inside their functions.

They are a held-out test: no change to the search is chosen by its results on them.
"""

Box = list[tuple[float, float]]

# Equations, the duration of a run, and the box from which starts are drawn.
MECHANISMS: dict[str, tuple[list[str], float, Box]] = {
    "grazed-pasture": (["0.5*x0 - 0.00025*x0**2 - 160*x0**2/(90000 + x0**2)"], 25, [(100, 2600)]),
    "seasonless-fishery": (["0.9*x0*exp(-0.004*x0) - 0.3*x0"], 25, [(10, 700)]),
    "natural-convection": (["-0.011*x0**1.25"], 90, [(15, 160)]),
    "skydiver": (["9.81 - 0.0034*x0**2"], 18, [(0, 90)]),
    "surface-uptake": (["0.8*exp(-0.45*x0)"], 40, [(0, 3)]),
    "ivlev-grazing": (
        ["0.7*x0 - 0.007*x0**2 - 1.4*x1*(1 - exp(-0.04*x0))", "0.5*x1*(1 - exp(-0.04*x0)) - 0.3*x1"],
        45,
        [(15, 90), (5, 25)],
    ),
    "ratio-dependent-hunting": (
        ["1.1*x0 - 0.005*x0**2 - 1.3*x0*x1/(x0 + x1)", "0.9*x0*x1/(x0 + x1) - 0.45*x1"],
        25,
        [(30, 220), (10, 120)],
    ),
    "inhibited-chemostat": (
        ["0.8*x0*x1/(2 + x1 + 0.05*x1**2) - 0.2*x0", "4 - 0.2*x1 - 1.6*x0*x1/(2 + x1 + 0.05*x1**2)"],
        30,
        [(0.5, 8), (1, 25)],
    ),
    "drug-and-response": (["-0.18*x0", "9 - 8*x0/(12 + x0) - 0.3*x1"], 30, [(20, 150), (15, 40)]),
    "glucose-and-insulin": (
        ["9 - 0.02*x0 - 0.0009*x0*x1", "14*x0**2/(22500 + x0**2) - 0.08*x1"],
        120,
        [(80, 320), (10, 120)],
    ),
    "tumour-and-vessels": (
        ["-0.19*x0*log(x0/x1)", "0.6*x0 - 0.0087*x1*x0**(2/3)"],
        40,
        [(40, 300), (100, 500)],
    ),
    "half-order-reaction": (["-0.12*x0*sqrt(x1)", "-0.06*x0*sqrt(x1)"], 18, [(1, 5), (3, 9)]),
    "self-heating-sample": (
        ["-0.02*x0*exp(0.05*x1)", "0.9*x0*exp(0.05*x1) - 0.15*x1"],
        40,
        [(0.5, 1.5), (0.5, 25)],
    ),
    "magnetic-spring": (["x1", "-9.81 + 0.4/x0**2 - 0.8*x1"], 3, [(0.12, 0.35), (-0.3, 0.3)]),
    "generator-swing": (["x1", "14 - 32*sin(x0) - 0.9*x1"], 5, [(-0.4, 1.4), (-2, 2)]),
    "motor-and-fan": (["480 - 40*x0 - 1.6*x1", "25*x0 - 0.002*x1**2"], 1.5, [(0.5, 12), (10, 300)]),
    "phosphorylation-cascade": (
        ["-0.25*x0", "3*x0/(2 + x0) - 1.1*x1", "2.4*x1**2/(1 + x1**2) - 0.5*x2"],
        15,
        [(2, 12), (0.1, 2), (0.1, 3)],
    ),
    "plankton": (
        [
            "0.6 - 0.1*x0 - 1.2*x0*x1/(1.5 + x0)",
            "1.2*x0*x1/(1.5 + x0) - 0.1*x1 - 0.4*x1*x2",
            "0.2*x1*x2 - 0.22*x2",
        ],
        50,
        [(1, 7), (0.3, 2.5), (0.3, 2.5)],
    ),
}
# A formula, and the range of each variable.
RESPONSES: dict[str, tuple[str, Box]] = {
    "oxygen-binding": ("100*x0**2.8/(9160 + x0**2.8)", [(2, 100)]),
    "channel-opening": ("1/(1 + exp(-0.14*x0 - 4.9))", [(-80, 10)]),
    "fish-length": ("112*(1 - exp(-0.17*x0 - 0.09))", [(0.5, 20)]),
    "cell-survival": ("exp(-0.25*x0 - 0.03*x0**2)", [(0, 9)]),
    "metabolic-rate": ("4.1e9*x0**0.73*exp(-7300/x1)", [(5, 500), (280, 312)]),
    "two-substrates": ("40*x0*x1/(3*x1 + 0.8*x0 + x0*x1)", [(0.3, 20), (0.1, 6)]),
    "mixed-adsorption": ("2.9*x0/(1 + 0.7*x0 + 1.9*x1)", [(0.1, 8), (0.1, 4)]),
    "ion-activity": ("-0.509*x0**2*sqrt(x1)/(1 + 1.3*sqrt(x1))", [(1, 3), (0.002, 0.5)]),
    "glass-viscosity": ("-2.6 + 4300/(x0 - 520)", [(800, 1700)]),
    "stretched-relaxation": ("5.5*exp(-0.3*x0**0.6)", [(0.1, 60)]),
    "sphere-drag": ("24/x0 + 3.6/x0**0.313", [(1, 400)]),
    "low-pass-gain": ("x0/sqrt(1 + 4e-6*x1**2)", [(1, 10), (20, 3000)]),
    "work-hardening": ("410 - 230*exp(-14*x0)", [(0, 0.3)]),
    "wind-profile": ("2.44*x0*log(33*x1)", [(0.2, 0.9), (1, 80)]),
    "ground-temperature": ("11 + 9*exp(-0.45*x0)*sin(0.0172*x1 - 0.45*x0)", [(0, 4), (0, 730)]),
    "beam-profile": ("0.64*x0*exp(-0.9*x1**2)", [(1, 20), (-2.5, 2.5)]),
}
