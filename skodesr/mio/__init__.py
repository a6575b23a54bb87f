"""ODE systems from several trajectories. The public name is `skodesr.MIORegressor`."""
