"""What is known and what is sought: equations with named constants and holes, and the noise on their data.

Begin with model.py, which says what a `Model` is. The other modules fall into four groups.

    The parts of a model    rules.py, likelihood.py, censoring.py, population.py and dynamics.py
    Working with a model    assembly.py, rescaling.py, conservation.py, symmetries.py and doses.py
    Reading the settings    knowledge.py, which turns an estimator's parameters into models with the help of text.py,
                            statements.py, observing.py, lags.py, constraints.py, totals.py, building.py and guesses.py;
                            and stated_noise.py
    The standard models     catalogue/
"""
